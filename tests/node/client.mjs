// The TypeScript SDK's client, driven by JSON lines: `client.mjs URL [KEY [AGENT]]`.
// With a key it sends that as a bearer, with an agent's name too as client credentials, and with
// neither it signs in: it prints {open: url} for a browser.
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { ClientCredentialsProvider } from "@modelcontextprotocol/sdk/client/auth-extensions.js";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, key, agent] = process.argv.slice(2);
const say = (value) => console.log(JSON.stringify(value));

async function connect(options) {
  const client = new Client({ name: "typescript", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(new URL(url), options));
  return client;
}

async function signIn() {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const redirectUrl = `http://127.0.0.1:${listener.address().port}/back`;
  const kept = {};
  const authProvider = {
    redirectUrl,
    clientMetadata: { client_name: "TypeScript SDK", redirect_uris: [redirectUrl] },
    clientInformation: () => kept.client,
    saveClientInformation: (client) => (kept.client = client),
    tokens: () => kept.tokens,
    saveTokens: (tokens) => (kept.tokens = tokens),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: (verifier) => (kept.verifier = verifier),
    invalidateCredentials: (what) => delete kept[what],
    redirectToAuthorization: (page) => say({ open: page }),
  };
  const returned = once(listener, "request");
  const transport = new StreamableHTTPClientTransport(new URL(url), { authProvider });
  await new Client({ name: "typescript", version: "1" }).connect(transport).catch((error) => {
    if (!(error instanceof UnauthorizedError)) throw error;
  });
  const [request, response] = await returned;
  response.end("You can close this tab.");
  await transport.finishAuth(new URL(request.url, redirectUrl).searchParams.get("code"));
  return { authProvider };
}

async function options() {
  if (!key) return signIn();
  if (!agent) return { requestInit: { headers: { Authorization: `Bearer ${key}` } } };
  const credentials = { clientId: agent, clientSecret: key, expectedIssuer: new URL(url).origin };
  return { authProvider: new ClientCredentialsProvider(credentials) };
}

const client = await connect(await options());
for await (const line of createInterface({ input: process.stdin })) {
  const { tool, args, follow } = JSON.parse(line);
  const onprogress = follow ? ({ progress }) => say({ progress }) : undefined;
  const answer = tool
    ? client.callTool({ name: tool, arguments: args }, undefined, { onprogress })
    : client.listTools();
  say(await answer.then((result) => ({ result }), (error) => ({ error: String(error) })));
}
process.exit();
