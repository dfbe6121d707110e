import { dialog } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { button } from "./ui.js";

const REASONS = {
  NotAllowedError: "The browser was not allowed to use the camera. Allow it in the address bar, then try again.",
  NotFoundError: "No camera was found.",
  NotReadableError: "The camera is in use by another program.",
};

async function openStream() {
  if (!navigator.mediaDevices)
    throw new Error("Browsers allow the camera only over HTTPS or on localhost. Choose a photo instead.");
  try {
    return await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment", width: { ideal: 1280 } } });
  } catch (error) {
    throw new Error(REASONS[error.name] ?? `The camera could not be started: ${error.message}`, { cause: error });
  }
}

async function snapshot(video) {
  await video.play(); // It has no picture until then.
  const canvas = h("canvas", { width: video.videoWidth, height: video.videoHeight });
  canvas.getContext("2d").drawImage(video, 0, 0);
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
  return new File([blob], `camera-${Date.now()}.jpg`, { type: blob.type });
}

/** Shows the camera and hands over each photo as it is taken. It closes after the first, unless `many`. */
export async function takePhotos(visit, onFiles, { many = false } = {}) {
  const stream = await openStream();
  const video = h("video", { autoplay: true, playsinline: true });
  video.srcObject = stream;
  video.muted = true;
  const tally = h("span.muted", { role: "status" }, many && "Change the angle and the distance between photos.");
  let taken = 0;
  const take = async () => {
    const file = await snapshot(video);
    taken++;
    fill(tally, `${count(taken, "photo")} taken`);
    if (!many) element.close();
    onFiles([{ file, path: file.name }]);
  };
  const shutter = button("Take photo", take, { kind: "primary", icon: "camera", repeats: many });
  const element = dialog(visit, "Camera", [video, h(".actions", shutter, tally)], { wide: true });
  const turnOff = () => stream.getTracks().forEach((track) => track.stop());
  if (element.signal.aborted) turnOff();
  element.signal.addEventListener("abort", turnOff);
  shutter.focus();
}
