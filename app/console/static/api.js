// The public API. The key goes in a header and never in a cookie, so no other site can send it.

const STORED = "nightschool.key";
const SCOPES = ["predict", "teach", "curate", "admin"];

export const session = {
  rights: null,
  key: () => sessionStorage.getItem(STORED) ?? localStorage.getItem(STORED),
  may: (scope) => SCOPES.indexOf(session.rights.scope) >= SCOPES.indexOf(scope),
  async signIn(key, remember) {
    if (!/^[ -~]+$/.test(key)) throw new Error("That is not a key: it holds unusual characters. Copy it again.");
    await request("GET", "key", { key });
    (remember ? localStorage : sessionStorage).setItem(STORED, key);
  },
  signOut() {
    sessionStorage.removeItem(STORED);
    localStorage.removeItem(STORED);
    location.reload();
  },
};

export async function request(method, path, { query = {}, json, body, signal, key = session.key() } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values ?? []].flat().map((value) => [name, value]));
  const options = { method, signal, body: json ? JSON.stringify(json) : body, headers: { Authorization: `Bearer ${key}` } };
  const response = await fetch(`v1/${path}?${new URLSearchParams(pairs)}`, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached. Check that it is running.");
  });
  if (response.ok) return response;
  if (response.status === 401 && key === session.key()) session.signOut();
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw Object.assign(new Error(problem.detail), { status: response.status, problem });
}

export async function call(method, path, options) {
  const response = await request(method, path, options);
  return response.status === 204 ? null : response.json();
}

export async function listAll(path, signal) {
  const items = [];
  let cursor;
  do {
    const page = await call("GET", path, { query: { limit: 1000, cursor }, signal });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}

/** Change many samples, in requests whose URLs any proxy accepts. */
export async function changeSamples(method, path, ids, json) {
  for (let start = 0; start < ids.length; start += 200) {
    await call(method, `${path}/samples`, { query: { id: ids.slice(start, start + 200) }, json });
  }
}
