// Choosing, dropping and pasting files. Each comes as {file, path}, where the path starts at what was picked.

import { h } from "./dom.js";
import { report, toast } from "./ui.js";

export const PHOTOS = "image/*,.heic,.heif";

const HIDDEN = /(^|\/)(\.|__macosx\/|@eadir\/)/i;
// Browsers give no type to some formats that the server reads.
const PHOTO_NAME = /\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|hei[cf]|avif)$/i;

export const isInFolder = ({ path }) => path.includes("/");

/** Folders are sifted. A loose file was picked on purpose, so the server gets to say what is wrong with it. */
export function photosAmong(found) {
  const isPhoto = ({ file, path }) => !HIDDEN.test(path) && (file.type.startsWith("image/") || PHOTO_NAME.test(path));
  const files = found.filter((item) => !isInFolder(item) || isPhoto(item)).map(({ file }) => file);
  if (found.length && !files.length) toast("No photo was found there.", { error: true });
  return files;
}

function deliver(found, onFiles) {
  if (found.length) onFiles(found);
  else toast("That folder is empty.", { error: true });
}

let chooser; // Held, or a browser may collect it while its window is open.

/** Opens the browser's file chooser. `onFiles` is not called if that is cancelled. */
export function choose(attributes, onFiles) {
  const onchange = ({ target }) => {
    const found = [...target.files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
    deliver(found, onFiles);
  };
  chooser = h("input", { type: "file", onchange, ...attributes });
  chooser.click();
}

async function walk(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ file, path: entry.fullPath.slice(1) }];
  }
  const reader = entry.createReader();
  let found = [];
  while (true) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject)); // 100 at a time.
    if (!batch.length) return found;
    found = found.concat(...(await Promise.all(batch.map(walk))));
  }
}

async function transferred(data) {
  const items = [...data.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    if (entry?.isDirectory) return walk(entry);
    const file = item.getAsFile();
    return { file, path: file.name };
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
