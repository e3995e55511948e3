// Requests to the server, with the bearer token if it asks for one.

import { Field, Form, open } from "./dialog.js";
import { parseReceived } from "./json.js";
import { isAway } from "./notices.js";
import { html, useState } from "./ui.js";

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

function TokenForm({ close }) {
  const [token, setToken] = useState("");
  async function submit() {
    const given = token.trim();
    if (!/^[ -~]+$/.test(given) || (await send("GET", "inspector/server", null, given)).status === 401) {
      throw new Error("That is not this server's token.");
    }
    sessionStorage.setItem(TOKEN, given);
  }
  return html`<${Form} title="This server needs its token" action="Unlock" isNeeded submit=${submit} close=${close}>
    <${Field} label="Token" hint="The RETOMA_TOKEN that the server was started with. It is kept until this tab closes.">
      <input type="password" required autocomplete="off" value=${token} onInput=${(event) => setToken(event.target.value)} />
    <//>
  <//>`;
}

export async function request(method, path, body, parse = parseReceived) {
  let response;
  while ((response = await send(method, path, body)).status === 401) {
    await (asking ??= open(TokenForm).finally(() => (asking = null))); // requests that are refused together share one form
  }
  const text = await response.text().catch(unreachable);
  const data = text && response.headers.get("Content-Type")?.includes("json") ? parse(text) : null;
  if (response.ok) return data;
  const reason = [data?.detail, data?.message].find((part) => typeof part === "string");
  throw new Refused(response.status, reason ?? `The server answered with status ${response.status}.`);
}

/** One of the inspector's own read routes. A parameter that is a list is repeated. */
export function read(route, parameters = {}, parse) {
  const given = Object.entries(parameters).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one]));
  return request("GET", `inspector/${route}?${new URLSearchParams(given)}`, null, parse);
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
