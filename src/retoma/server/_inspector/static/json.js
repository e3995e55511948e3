// JSON that keeps its numbers: a JavaScript number would round a 64-bit id, and turn 1.0 into 1.

function parseKeeping(text, keep) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context?.source && keep(context.source, value) ? JSON.rawJSON(context.source) : value,
  );
}

/** What the server sent. Only a wide integer is kept as text. */
export function parseReceived(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return parseKeeping(text, (source, value) => /^-?\d+$/.test(source) && !Number.isSafeInteger(value));
}

/** What will be sent on, with each number as it was written. */
export const parseExact = (text) => parseKeeping(text, (source, value) => source !== String(value));

export function parseTyped(text, what) {
  try {
    return parseExact(text);
  } catch (error) {
    throw new Error(`${what} is not valid JSON. ${error.message}`);
  }
}

/** Throws for the first key of an object that is not among `keys`. */
export function checkKeys(value, keys, owner) {
  const unknown = keys && isRecord(value) ? Object.keys(value).find((key) => !keys.includes(key)) : undefined;
  if (unknown !== undefined) throw new Error(`${owner} has no key "${unknown}". Its keys are: ${keys.join(", ")}.`);
}

export const isContainer = (value) => typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);
export const isRecord = (value) => isContainer(value) && !Array.isArray(value);
export const pretty = (value) => JSON.stringify(value, null, 2);

const BLANKS = { string: "", integer: 0, number: 0, boolean: false, array: [] };

/** The schema that a `$ref` points to. */
export function resolved(schema, root) {
  const found = typeof schema?.$ref === "string" ? root.$defs?.[schema.$ref.split("/").pop()] : schema;
  return isRecord(found) ? found : {};
}

const isMessages = ({ items }) => (items?.oneOf ?? items?.anyOf)?.some?.((part) => part?.$ref === "#/$defs/HumanMessage");

/** A value of a JSON schema's shape, for a person to fill in. */
export function blank(schema, root = schema, depth = 0) {
  if (!isRecord(schema) || depth > 5) return null;
  const inner = (part) => blank(part, root, depth + 1);
  if (schema.default != null) return schema.default;
  if ("const" in schema) return schema.const;
  if (Array.isArray(schema.enum)) return schema.enum[0];
  if (typeof schema.$ref === "string") return inner(resolved(schema, root));
  if (isMessages(schema)) return [{ role: "user", content: "" }];
  if (Array.isArray(schema.anyOf)) return inner(schema.anyOf[0]);
  if (schema.type !== "object") return BLANKS[schema.type] ?? null;
  const fields = Object.entries(schema.properties ?? {});
  const wanted = fields.filter(([name]) => schema.required?.includes?.(name));
  return Object.fromEntries((wanted.length ? wanted : fields).map(([name, part]) => [name, inner(part)]));
}
