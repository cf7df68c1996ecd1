// Calls to the server's public API. Paths are relative, so the console works under a proxy's prefix too.

/** @type {Promise<boolean> | undefined} */
let asking;

/** Whether a key was entered. Calls that are refused together share one dialog. @param {string} reason */
function askForKey(reason) {
  const dialog = document.querySelector("dialog");
  asking ??= new Promise((resolve) => {
    const field = dialog.querySelector("input");
    dialog.querySelector(".error").textContent = hasKey() ? reason : "";
    dialog.onclose = () => {
      if (field.value) sessionStorage.setItem("key", field.value.trim());
      resolve(Boolean(field.value));
      field.value = "";
      asking = undefined;
    };
    dialog.showModal();
  });
  return asking;
}

export const hasKey = () => sessionStorage.getItem("key") !== null;

/** @param {string} scope @returns {Record<string, string>} */
export const scopeHeader = (scope) => (scope ? { "X-Scope": encodeURIComponent(scope) } : {});

/** @param {string} name */
export const modelPath = (name) => `api/v1/models/${encodeURIComponent(name)}`;

/** @param {string} id */
export const scopePath = (id) => `api/v1/scopes/${encodeURIComponent(id)}`;

/**
 * The reply's text. It throws the server's message, after asking for a key if that may help and `quiet` is not set.
 * @param {string} path
 * @param {{method?: string, body?: string, headers?: Record<string, string>, quiet?: boolean}} options
 * @returns {Promise<string>}
 */
export async function request(path, options = {}) {
  const key = hasKey() && { Authorization: `Bearer ${sessionStorage.getItem("key")}` };
  const reply = await fetch(path, { ...options, headers: { ...options.headers, ...key } });
  if (reply.ok) return reply.text();
  const { error } = await reply.json().catch(() => ({ error: `${reply.status} ${reply.statusText}` }));
  if (reply.status === 401 && !options.quiet && (await askForKey(error))) return request(path, options);
  throw new Error(error);
}

/** @param {string} path */
export const get = async (path) => JSON.parse(await request(path));

/**
 * A command that sends the same request, with every word quoted for the shell.
 * @param {string} path @param {Record<string, string>} headers @param {string} data
 */
export function curlLine(path, headers, data) {
  const quoted = (/** @type {string} */ word) => `'${word.replaceAll("'", "'\\''")}'`;
  return [
    `curl ${quoted(new URL(path, location.href).href)}`,
    ...(hasKey() ? ['-H "Authorization: Bearer $TENSORD_API_KEY"'] : []),
    ...Object.entries(headers).map(([name, value]) => `-H ${quoted(`${name}: ${value}`)}`),
    `-d ${quoted(data)}`,
  ].join(" ");
}
