// Every URL is relative to /admin/, so that the dashboard works behind a proxy under any path.

import { emit, session } from "./session.js";

const HEADERS = { "X-Geoshot-Dashboard": "1" };
const UNREACHABLE = "The server cannot be reached. Check that it is running, then try again.";

export const projectUrl = (path = "", project = session.project) => `../projects/${project}${path}`;
export const classUrl = (name, path = "") => projectUrl(`/classes/${encodeURIComponent(name)}${path}`);
/** The shots of a class, or with null the negatives. */
export const shotsUrl = (name) => (name === null ? projectUrl("/negatives") : classUrl(name, "/shots"));
export const shotImage = (id, size = 256) => projectUrl(`/shots/${id}/image?size=${size}`);

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null; // An empty answer, or a proxy's error page.
  }
}

function failure(status, problem) {
  if (status === 401 && session.holder) emit("logout", problem?.detail);
  return new Error(problem?.detail ?? `The server answered with error ${status}.`);
}

async function request(method, url, body) {
  const json = body?.constructor === Object;
  const headers = json ? { ...HEADERS, "Content-Type": "application/json" } : HEADERS;
  const response = await fetch(url, { method, headers, body: json ? JSON.stringify(body) : body }).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (!response.ok) throw failure(response.status, parse(await response.text()));
  return response;
}

/** For requests that change nothing. A plain object is sent as JSON. */
export const read = async (method, url, body) => parse(await (await request(method, url, body)).text());

export const get = (url, query) => read("GET", query ? `${url}?${new URLSearchParams(query)}` : url);

let writes = 0;

export const isWriting = () => writes > 0;

export async function send(method, url, body) {
  writes++;
  try {
    return await read(method, url, body);
  } finally {
    writes--;
    emit("write");
  }
}

export function asForm(files) {
  const form = new FormData();
  for (const file of files) form.append("files", file, file.name);
  return form;
}

/** Sends a large file. Unlike fetch, XMLHttpRequest reports on an upload. Lines of progress may precede the answer. */
export function upload(method, url, file, onProgress) {
  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    xhr.open(method, url);
    for (const header of Object.entries({ ...HEADERS, Accept: "application/x-ndjson" }))
      xhr.setRequestHeader(...header);
    xhr.upload.onprogress = ({ loaded, total }) =>
      loaded < total ? onProgress("Uploading", loaded / total) : onProgress("Reading the file", null);
    xhr.onprogress = () => {
      const line = parse(xhr.responseText.split("\n").at(-2));
      if (line?.total) onProgress(`Reading photo ${line.done} of ${line.total}`, line.done / line.total);
    };
    xhr.onerror = () => reject(new Error(UNREACHABLE));
    xhr.onload = () => {
      const answer = parse(xhr.responseText.trim().split("\n").at(-1));
      if (xhr.status >= 400 || answer?.job === undefined) return reject(failure(answer?.status ?? xhr.status, answer));
      emit("write");
      resolve(answer);
    };
    xhr.send(asForm([file]));
  });
}

/** Through fetch rather than a link, so that a failure is told in words. */
export async function download(url, filename) {
  const href = URL.createObjectURL(await (await request("GET", url)).blob());
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
