// Requests to the server, and what the user is told when one fails.

import { emit, session } from "./session.js";

const HEADERS = { "X-Geoshot-Dashboard": "1" };
const UNREACHABLE = "The server cannot be reached. Check your connection and that geoshot is running, then try again.";
const SILENT = "The server is not answering. It may be overloaded or frozen.";

// For these statuses the API's own words are meant for programmers, or a proxy has answered in its place.
const INSTEAD = {
  401: "Your login has ended. Log in again.",
  403: "Your key is not allowed to do this. Log in with an admin key, or ask someone who has one.",
  500: "Something went wrong on the server. Try again. If it fails again, the server's log has the cause.",
  502: UNREACHABLE,
};
const WITHOUT_DETAIL = {
  413: "That is more than the server or its proxy accepts at once. Send fewer or smaller files.",
  503: UNREACHABLE,
  504: "The server took too long to answer. Check whether the change was made before you try again.",
};
const RANDOM_ID = /'[0-9a-f]{32}'/;

/** An error with a `status` is the server's refusal. One without never got an answer. */
function refusal(status, problem) {
  const error = new Error(inUsersWords(status, problem?.detail));
  error.status = status;
  if (status === 401 && session.holder) emit("logout", error.message);
  return error;
}

function inUsersWords(status, detail) {
  if (session.holder && INSTEAD[status]) return INSTEAD[status];
  if (!detail) return WITHOUT_DETAIL[status] ?? INSTEAD[status] ?? `The server answered with error ${status}.`;
  if (status === 404 && RANDOM_ID.test(detail)) return "It is no longer there. Someone else has just dealt with it.";
  if (status === 503) return `${detail} Try again in a moment.`;
  return detail;
}

/** A long article number in a class's metadata would lose its last digits as a JavaScript number. */
function keepLongNumbers(_, value, context) {
  const isTooLong = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isTooLong ? JSON.rawJSON(context.source) : value;
}

export function parseJson(text) {
  try {
    return JSON.parse(text, keepLongNumbers);
  } catch {
    return null; // An empty answer, or a proxy's error page.
  }
}

/** Parameters that are null, undefined or empty are left out. */
export function withQuery(url, query = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `${url}?${new URLSearchParams(given)}` : url;
}

async function request(method, url, body, signal) {
  const options = { method, signal, body, headers: { ...HEADERS }, cache: "no-store" };
  if (body?.constructor === Object) {
    options.body = JSON.stringify(body);
    options.headers["Content-Type"] = "application/json";
  }
  let response;
  let content;
  try {
    response = await fetch(url, options);
    content = await response.blob();
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Error(error.name === "TimeoutError" ? SILENT : UNREACHABLE, { cause: error });
  }
  if (!response.ok) throw refusal(response.status, parseJson(await content.text()));
  return content;
}

/** For requests that change nothing in a project. A plain object is sent as JSON. */
export async function read(method, url, body, signal) {
  const content = await request(method, url, body, signal);
  return parseJson(await content.text());
}

export const get = (url, query, signal) => read("GET", withQuery(url, query), undefined, signal);

let writes = 0;

export const isWriting = () => writes > 0;

/** For requests that change something. Pages are drawn again afterwards. */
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

/**
 * Sends large files. Unlike fetch, XMLHttpRequest reports on an upload.
 *
 * `onProgress` gets a message and the share that is done. `onLine` gets each line that comes before the answer.
 */
export function upload(method, url, files, { signal, onProgress, onLine }) {
  const { promise, resolve, reject } = Promise.withResolvers();
  const xhr = new XMLHttpRequest();
  xhr.open(method, url);
  for (const header of Object.entries({ ...HEADERS, Accept: "application/x-ndjson" })) xhr.setRequestHeader(...header);
  const lastLine = () => parseJson(xhr.responseText.trimEnd().split("\n").at(-1));

  xhr.upload.onprogress = ({ loaded, total }) => {
    if (loaded < total) onProgress("Uploading", loaded / total);
    else onProgress("The server is reading it", null);
  };
  xhr.onprogress = () => onLine?.(lastLine() ?? {});
  xhr.onerror = () => reject(new Error(UNREACHABLE));
  xhr.onabort = () => reject(signal.reason);
  xhr.onload = () => {
    const answer = lastLine();
    if (xhr.status < 400 && answer?.job !== undefined) resolve(answer);
    else reject(refusal(answer?.status ?? Math.max(xhr.status, 400), answer));
  };
  signal?.throwIfAborted();
  signal?.addEventListener("abort", () => xhr.abort());
  xhr.send(asForm(files));
  return promise.finally(() => emit("write"));
}

/** Through fetch rather than a link, so that a failure is told in words. */
export async function download(url, filename) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await request("GET", url));
  link.download = filename;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
