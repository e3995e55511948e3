// Requests to the server, with the bearer token if it asks for one.

import { dialog, field } from "./dialog.js";
import { h } from "./dom.js";
import { parseReceived } from "./json.js";
import { isAway } from "./notices.js";

const TOKEN = "retoma.token";
let asking = null;

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function send(method, path, body, token = sessionStorage.getItem(TOKEN)) {
  const headers = new Headers(body ? { "Content-Type": "application/json" } : {});
  if (token) headers.set("Authorization", `Bearer ${token}`);
  const response = await fetch(path, { method, headers, body: body && JSON.stringify(body), cache: "no-store" }).catch(unreachable);
  isAway.set(false);
  return response;
}

function unreachable() {
  isAway.set(true);
  throw new Refused(0, "The request got no answer from the server.");
}

/** Resolves when the form closes. Requests that are refused together share one form. */
function askForToken() {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const form = dialog({
    title: "This server needs its token",
    body: field("Token", input, "The RETOMA_TOKEN that the server was started with. It is kept until this tab closes."),
    action: "Unlock",
    needed: true,
    async submit() {
      const token = input.value.trim();
      if (!/^[ -~]+$/.test(token) || (await send("GET", "inspector/server", null, token)).status === 401) {
        throw new Error("That is not this server's token.");
      }
      sessionStorage.setItem(TOKEN, token);
    },
  });
  return new Promise((resolve) => form.addEventListener("close", resolve));
}

export async function request(method, path, body) {
  let response;
  while ((response = await send(method, path, body)).status === 401) {
    await (asking ??= askForToken().finally(() => (asking = null)));
  }
  const text = await response.text().catch(unreachable);
  const data = text && response.headers.get("Content-Type")?.includes("json") ? parseReceived(text) : null;
  if (response.ok) return data;
  const reason = [data?.detail, data?.message].find((part) => typeof part === "string");
  throw new Refused(response.status, reason ?? `The server answered with status ${response.status}.`);
}

/** One of the inspector's own read routes. */
export function read(route, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null);
  return request("GET", `inspector/${route}?${new URLSearchParams(given)}`);
}

/** The server-sent events of a route, as {event, data}, until `signal` aborts. EventSource cannot send the token. */
export async function* stream(path, signal) {
  const response = await send("GET", path);
  if (!response.ok) return;
  const reader = response.body.pipeThrough(new TextDecoderStream(), { signal }).getReader();
  let rest = "";
  while (true) {
    const { value, done } = await reader.read().catch(() => (signal.aborted ? { done: true } : unreachable()));
    if (done) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [event, data] = ["event", "data"].map((name) => block.split("\n").find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2));
      if (event && data) yield { event, data: JSON.parse(data) };
    }
  }
}
