# Two images: `--target cpu`, the default, and `--target cuda`.

FROM python:3.14-slim-trixie AS base
ENV PATH=/opt/geoshot/bin:$PATH

FROM base AS builder
ENV PIP_NO_CACHE_DIR=1
RUN python -m venv /opt/geoshot && pip install --upgrade pip
WORKDIR /source
# The dependencies alone, so that a change to the source does not install them again.
COPY pyproject.toml ./
RUN python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
    > requirements.txt

FROM builder AS cpu-packages
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN sed -i 's/^onnxruntime-gpu[^>]*/onnxruntime/' requirements.txt \
    && pip install --index-url "$TORCH_INDEX" $(grep -E '^torch(vision)?[<>=]' requirements.txt) \
    && pip install -r requirements.txt

# The CUDA libraries come as wheels, which torch and ONNX Runtime share.
FROM builder AS cuda-packages
RUN pip install -r requirements.txt

FROM builder AS project
COPY . ./
RUN pip install --no-deps --root /project .

FROM base AS runtime
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home geoshot && install -d -o geoshot -g geoshot -m 700 /data /models /secrets
ENV GEOSHOT_HOST=0.0.0.0 GEOSHOT_PORT=8000 GEOSHOT_DATA_DIR=/data GEOSHOT_LOG_FORMAT=json HF_HOME=/models
# Not in /data, which all containers share.
ENV GEOSHOT_HEALTH_FILE=/home/geoshot/worker-is-ready
USER 10001
WORKDIR /home/geoshot
VOLUME /data /models
EXPOSE 8000
# The first start downloads a model and builds its graphs.
HEALTHCHECK --interval=10s --timeout=10s --start-period=15m CMD ["python", "-m", "geoshot.app.healthcheck"]
ENTRYPOINT ["geoshot"]
CMD ["serve"]

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=cuda-packages /opt/geoshot /opt/geoshot
COPY --from=project /project/opt/geoshot /opt/geoshot

FROM runtime AS cpu
COPY --from=cpu-packages /opt/geoshot /opt/geoshot
COPY --from=project /project/opt/geoshot /opt/geoshot
