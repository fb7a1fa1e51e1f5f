// Calls to the API. Addresses are relative, so the page works wherever the app is mounted.

const TOKEN = `langmem-token:${location.pathname}`;
let token = stored(TOKEN);

/** A setting that outlives the tab, where the browser allows that. */
export function stored(key, value) {
  try {
    if (value === undefined) return localStorage.getItem(key);
    return value === null ? localStorage.removeItem(key) : localStorage.setItem(key, value);
  } catch {
    return null;
  }
}

export const hasToken = () => Boolean(token);

export function setToken(value) {
  token = value;
  stored(TOKEN, value);
}

export function search(params) {
  const query = new URLSearchParams();
  for (const [name, given] of Object.entries(params)) {
    for (const value of [given].flat()) if (value !== undefined && value !== null) query.append(name, value);
  }
  return query.size ? `?${query}` : "";
}

/** An id as a part of an address. Half a surrogate pair would throw, and take a whole list with it. */
export const escaped = (id) => encodeURIComponent(id.toWellFormed());

/** An id in a route. The browser would resolve "." and ".." there, so the server takes those after a comma. */
export const segment = (id) => (id === "." || id === ".." ? `,${id}` : escaped(id));

export async function send(method, path, body) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  if (body !== undefined) headers["Content-Type"] = "application/json";
  return fetch(path, { method, headers, body }).catch(() => {
    throw new Error("The server did not answer. Check that it is still running.");
  });
}

export async function call(method, path, params = {}, body = undefined) {
  const response = await send(
    method,
    `v1/${path}${search(params)}`,
    body instanceof Blob ? body : JSON.stringify(body),
  );
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  if (response.status === 401 && path !== "session") dispatchEvent(new Event("signed-out"));
  const detail = typeof answer?.detail === "string" ? answer.detail : `The server answered ${response.status}.`;
  throw Object.assign(new Error(detail), { status: response.status });
}

/** One user's memory, or with no user what a tenant shares. */
export class Scope {
  constructor(user, tenant, isOperator = true) {
    Object.assign(this, { user: user ?? null, tenant: tenant || null, isOperator });
    this.path = this.user === null ? "shared" : `users/${segment(this.user)}`;
    this.name = this.user ?? "Shared memory";
  }

  link(screen, params = {}) {
    const place = this.user === null ? "shared" : `users/${escaped(this.user)}`;
    return `#/${place}/${screen}${search({ tenant: this.tenant, ...params })}`;
  }

  call(method, path, params = {}, body = undefined) {
    return call(method, this.path + path, { tenant: this.tenant, ...params }, body);
  }

  get(path, params) {
    return this.call("GET", path, params);
  }

  post(path, body = {}) {
    return this.call("POST", path, {}, body);
  }
}
