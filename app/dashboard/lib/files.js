// Choosing, dropping and pasting files. Each comes as {file, folder}, where a loose file's folder is "".

import { h } from "./dom.js";
import { report, toast } from "./ui.js";

const CLUTTER = /^(\.|__macosx$|@eadir$)/i;
// Browsers give no type to some formats that the server reads.
const PHOTO = /\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|hei[cf]|avif)$/i;

export const PHOTOS = "image/*,.heic,.heif";

function located(file, path) {
  const parts = (path || file.name).split("/").filter(Boolean);
  return { file, folder: parts.at(-2) ?? "", clutter: parts.some((part) => CLUTTER.test(part)) };
}

/** Folders are sifted. A loose file was picked on purpose, so the server gets to say what is wrong with it. */
const wanted = ({ file, folder, clutter }) =>
  !clutter && (!folder || file.type.startsWith("image/") || PHOTO.test(file.name));

function deliver(found, onFiles) {
  const files = found.filter(wanted);
  if (files.length) onFiles(files);
  else toast("No photo was found there.", { error: true });
}

let chooser; // Held, or a browser may collect it while its window is open.

/** Opens the browser's file chooser. `onFiles` is not called if that is cancelled. */
export function choose(attributes, onFiles) {
  const onchange = ({ target }) =>
    deliver(
      [...target.files].map((file) => located(file, file.webkitRelativePath)),
      onFiles,
    );
  chooser = h("input", { type: "file", onchange, ...attributes });
  chooser.click();
}

async function walk(entry) {
  if (entry.isFile) return [located(await new Promise((...settle) => entry.file(...settle)), entry.fullPath)];
  const [reader, found] = [entry.createReader(), []];
  for (;;) {
    const batch = await new Promise((...settle) => reader.readEntries(...settle)); // It gives 100 at a time.
    if (!batch.length) return found;
    found.push(...(await Promise.all(batch.map(walk))).flat());
  }
}

async function transferred(data) {
  const items = [...data.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? walk(entry) : located(item.getAsFile());
  });
  return (await Promise.all(found)).flat();
}

const receivers = [];

/** Takes files dropped or pasted anywhere, until `signal` aborts. The latest caller gets them. */
export function receiveFiles(signal, onFiles) {
  if (signal.aborted) return;
  receivers.push(onFiles);
  signal.addEventListener("abort", () => receivers.splice(receivers.indexOf(onFiles), 1));
}

const highlight = (dragging) => document.body.classList.toggle("dragging", dragging);

function receive(event, data) {
  highlight(false);
  if (!data.types.includes("Files")) return;
  event.preventDefault(); // Or the browser would leave the dashboard to show the file.
  const onFiles = receivers.at(-1);
  if (onFiles) transferred(data).then((found) => deliver(found, onFiles), report);
}

addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  highlight(receivers.length > 0);
});
addEventListener("dragleave", (event) => event.relatedTarget || highlight(false));
addEventListener("drop", (event) => receive(event, event.dataTransfer));
addEventListener("paste", (event) => receive(event, event.clipboardData));
