// The public API. The key goes in a header and never in a cookie, so no other site can send it.

const STORED = "nightschool.key";
const SCOPES = ["predict", "teach", "curate", "admin"];
const FOR_PROGRAMMERS = /\/v1\b|\/docs\b|[?&]\w+=|`|\s--\w|\b(GET|POST|PUT|PATCH|DELETE)\b|\bkeep_images\b/;

/** The server's messages give the cause and then a remedy. Here a remedy that takes a program is left out. */
export function plain(message) {
  const [cause, ...remedies] = message.split(/(?<=\.) (?=[A-Z])/);
  return [cause.replaceAll("`", ""), ...remedies.filter((sentence) => !FOR_PROGRAMMERS.test(sentence))].join(" ");
}

export const session = {
  rights: null,
  key: () => sessionStorage.getItem(STORED) ?? localStorage.getItem(STORED),
  may: (scope) => SCOPES.indexOf(session.rights.scope) >= SCOPES.indexOf(scope),
  async signIn(key, remember) {
    if (!/^[ -~]+$/.test(key)) throw new Error("That is not a key: it holds unusual characters. Copy it again.");
    await request("GET", "key", { key });
    (remember ? localStorage : sessionStorage).setItem(STORED, key);
  },
  isForAll: () => session.may("admin") && !session.rights.classifiers,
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
  throw Object.assign(new Error(plain(problem.detail)), { status: response.status, problem });
}

export async function call(method, path, options) {
  const response = await request(method, path, options);
  return response.status === 204 ? null : response.json();
}

/** Read a list page by page, up to `most` items. */
export async function listAll(path, signal, query = {}, most = Infinity) {
  const items = [];
  let cursor;
  do {
    const page = await call("GET", path, { query: { ...query, limit: Math.min(1000, most - items.length), cursor }, signal });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor && items.length < most);
  return items;
}

/** Ask again while the server is still working it out. It holds each request for a few seconds. */
export async function waitFor(path, options) {
  for (;;) {
    const response = await request("GET", path, options);
    if (response.status !== 202) return response.json();
  }
}
