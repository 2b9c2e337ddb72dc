// Requests to the server, each with the secret from the page's own address.

const token = new URLSearchParams(location.search).get("token") ?? "";

export class Failure extends Error {
  constructor(message, hint, status) {
    super([message[0].toUpperCase() + message.slice(1) + ".", hint].filter(Boolean).join("\n"));
    this.status = status;
  }
}

export function address(route, values = {}) {
  const given = Object.entries(values).filter(([, value]) => value != null);
  return `/api/${route}?${new URLSearchParams([...given, ["token", token]])}`;
}

async function request(method, route, values) {
  let response, body;
  try {
    response = await fetch(address(route, values), { method });
    body = await response.json();
  } catch {
    throw new Failure("aibox does not answer", "If it was stopped, start it again and open its new address.");
  }
  if (!response.ok) throw new Failure(body.error, body.hint, response.status);
  return body;
}

export const get = (route, values) => request("GET", route, values);
export const post = (route, values) => request("POST", route, values);
