// Cases in words. No two ids read alike, and a flag that has no words here stays as it is.

const directionText = (direction) => (direction === "fwd" ? "forward" : "backward");
const sizeText = (value) => (/^\d+$/.test(value) ? lengthText(Number(value)) : value);
const amount = (value, one, many = `${one}s`) => `${sizeText(value)} ${value === "1" ? one : many}`;

function windowText(left, right, sinks) {
  const reach = (value, side) => `${value < 0 ? "all" : value} ${side}`;
  const ahead = right === "0" ? "" : ` and ${reach(right, "ahead")}`;
  return `window ${reach(left, "back")}${ahead}${sinks ? ` + ${amount(sinks, "sink key")}` : ""}`;
}

const MASK_WORDS = new Map(
  Object.entries({
    0: () => "no mask",
    1: () => "causal",
    2: () => "bottom-right causal",
    t: windowText,
    b: (...limits) => `bottom-right ${windowText(...limits)}`,
    prefix: (keys) => `prefix of ${sizeText(keys)}`,
    answers: (prompt, each) => `answers of ${sizeText(each)} to a prompt of ${sizeText(prompt)}`,
    near: (width, side) => `${side}×${side} neighbours on a grid ${width} wide`,
    tree: (branches) => `${branches}-way tree`,
    blocks: (side, share) => `${rounded(100 * share, 12)}% of ${side}×${side} blocks`,
  }),
);

function maskText(value) {
  const [kind, ...numbers] = value.split(/[:,]/);
  return MASK_WORDS.get(kind)?.(...numbers);
}

const oneOf = (words) => (value) => (Object.hasOwn(words, value) ? words[value] : undefined);
const ifOn = (words) => oneOf({ 1: words });

// Each flag's title, and its words for a value.
const FLAG_WORDS = new Map(
  Object.entries({
    b: ["batch", (value) => `batch ${value}`],
    h: ["heads", (value) => amount(value, "head")],
    h_k: ["KV heads", (value) => amount(value, "KV head")],
    s: ["length", (value) => `${value.includes(":") ? "lengths" : "length"} ${sizeText(value)}`],
    s_k: ["keys", (value) => amount(value, "key")],
    d: ["head dim", (value) => `head dim ${value}`],
    d_v: ["V dim", (value) => `V dim ${value}`],
    v_in_k: ["V in K", ifOn("V in K")],
    topk: ["top-k", (value) => `top ${amount(value, "key")}`],
    tokens: ["tokens", (value) => amount(value, "token")],
    mode: ["packed", ifOn("packed")],
    varlen: ["varied lengths", ifOn("varied lengths")],
    prec: ["precision", (value) => value],
    kv_prec: ["KV precision", (value) => `${value} KV`],
    mask: ["mask", maskText],
    chunk: ["chunk", (value) => `chunks of ${sizeText(value)}`],
    iperm: ["bhsd inputs", oneOf({ 0: "bshd inputs" })],
    operm: ["bhsd outputs", oneOf({ 0: "bshd outputs" })],
    logits_soft_cap: ["soft cap", (value) => `soft cap ${value}`],
    bias: [
      "bias",
      oneOf({
        e: "bias",
        "e:1": "bias per head",
        "e:2": "bias per sequence and head",
        a: "ALiBi",
        "a:1": "ALiBi per sequence",
      }),
    ],
    dbias: ["bias gradient", ifOn("bias gradient")],
    init_sink: ["sinks", ifOn("sinks")],
    sink_grad: ["sink gradient", ifOn("sink gradient")],
    p_drop: ["dropout", (value) => `dropout ${value}`],
    deterministic: ["deterministic", ifOn("deterministic")],
    batch_invariant: ["batch-invariant", ifOn("batch-invariant")],
    lse: ["LSE", ifOn("with LSE")],
    num_splits: ["splits", (value) => amount(value, "split")],
    page_block_size: ["page size", (value) => `pages of ${value}`],
    shared_prefix: ["shared keys", (value) => amount(value, "shared key")],
    cache_batch_idx: ["cache slots", ifOn("cache slots")],
    s_knew: ["new keys", (value) => amount(value, "new key")],
    rotary_dim: ["RoPE dim", (value) => `RoPE dim ${value}`],
    init: ["inputs", (value) => `${value} inputs`],
    load: ["file", (value) => `from ${value}`],
  }),
);

const flagTitle = (name) => FLAG_WORDS.get(name)?.[0] ?? name;

function partText(part) {
  if (part === "fwd" || part === "bwd") return directionText(part);
  const [name, value] = nameAndValue(part);
  return FLAG_WORDS.get(name)?.[1](value) ?? part;
}

// The mask comes before the sizes, since a narrow chart cuts off a label's end.
function caseText(parts) {
  const rank = (part) => (part.includes("=") ? (part.startsWith("mask=") ? 1 : 2) : 0);
  const words = [...parts].sort((a, b) => rank(a) - rank(b)).map(partText);
  return words.join(", ").replace("bshd inputs, bshd outputs", "bshd layout");
}
