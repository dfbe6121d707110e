"""The HTTP API. No other package knows FastAPI, Starlette or status codes."""
