// Markdown from a model or a tool, which nobody has vouched for.
//
// markdown-it only parses it. Elements are made from its tokens, with no attribute of the text's choosing but a
// web address. HTML stays text, and an image becomes a link, since loading it would tell its host what was read.

import { h, html, useMemo } from "../ui.js";
import MarkdownIt from "../vendor/markdown-it.js";

const parser = MarkdownIt({ html: false, linkify: true });

// The stars of 2*3*4 multiply, and must not be taken for emphasis.
parser.inline.ruler.before("emphasis", "product", (state, silent) => {
  const found = /^[\d)](\*\*?)[\d(]/.exec(state.src.slice(state.pos - 1, state.pos + 3));
  if (!found) return false;
  if (!silent) state.pending += found[1];
  state.pos += found[1].length;
  return true;
});

/** `text` turns each piece of plain text into what is shown of it. */
export function Markdown({ source, text = (plain) => plain }) {
  const tokens = useMemo(() => parser.parse(source, {}), [source]);
  return html`<div class="markdown">${build(tokens, text)}</div>`;
}

/** Tokens are flat, and each says whether it opens or closes an element. */
function build(tokens, text) {
  const open = [{ children: [] }];
  for (const token of tokens) {
    if (token.nesting > 0) open.push({ token, children: [] });
    else if (token.nesting < 0) open.at(-2).children.push(element(open.pop()));
    else open.at(-1).children.push(leaf(token, text));
  }
  return open[0].children;
}

function element({ token, children }) {
  if (token.hidden) return children;
  if (token.tag === "a") return html`<${Link} to=${token.attrGet("href")}>${children}<//>`;
  if (token.tag === "ol") return html`<ol start=${Number(token.attrGet("start") ?? 1)}>${children}</ol>`;
  return h(token.tag, null, children);
}

function leaf(token, text) {
  switch (token.type) {
    case "inline":
      return build(token.children, text);
    case "code_inline":
      return html`<code>${token.content}</code>`;
    case "fence":
    case "code_block":
      return html`<pre>${token.content}</pre>`;
    case "softbreak":
    case "hardbreak":
    case "hr":
      return h(token.tag);
    case "image":
      return html`<${Link} to=${token.attrGet("src")}><span class="tag">image, not loaded</span> ${token.content}<//>`;
    default:
      return text(token.content);
  }
}

const Link = ({ to, children }) =>
  /^(https?:\/\/|mailto:)/i.test(to) ? html`<a href=${to} title=${to} target="_blank" rel="noopener noreferrer">${children}</a>` : children;
