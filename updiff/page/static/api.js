// Asking the server. A failure has a `status`, which is 0 if the server did not answer at all.
import { state } from "./state.js";

export function address(path, query = {}) {
  const given = Object.entries({ site: state.site?.id, metres: state.plan?.metres, ...query });
  return `${path}?${new URLSearchParams(given.filter(([, value]) => (value ?? null) !== null))}`;
}

export async function ask(path, query, body) {
  const failure = (text, facts) => Object.assign(new Error(text), facts);
  const options = body === undefined ? {} : { method: "POST", body };
  let response;
  let reply;
  try {
    response = await fetch(address(path, query), options);
    const isImage = response.headers.get("Content-Type") === "image/png";
    reply = await (isImage ? response.blob() : response.json());
  } catch {
    throw failure("The server is not answering. Your plan is kept in this browser.", { status: 0 });
  }
  if (!response.ok) throw failure(reply.error, { status: response.status, asks: reply.asks });
  return reply;
}
