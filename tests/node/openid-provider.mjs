// oidc-provider on loopback: node openid-provider.mjs PORT REDIRECT_URI
// Its sign-in page takes the account as JSON claims, so that a test can be anyone.
import { createServer } from "node:http";
import Provider from "oidc-provider";

const [port, redirectUri] = process.argv.slice(2);
const accounts = new Map();
const provider = new Provider(`http://localhost:${port}`, {
  clients: [{ client_id: "console", client_secret: "secret", redirect_uris: [redirectUri] }],
  claims: { email: ["email", "email_verified", "xms_edov"], openid: ["sub", "hd"] },
  pkce: { required: () => true },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => accounts.get(sub) }),
});
const protocol = provider.callback();

createServer(async (request, response) => {
  if (!request.url.startsWith("/interaction/")) return protocol(request, response);
  const typed = new URL(request.url, provider.issuer).searchParams.get("claims");
  if (!typed) {
    response.setHeader("Content-Type", "text/html");
    return response.end("<form><input name=claims><button>Continue</button></form>");
  }
  const claims = JSON.parse(typed);
  if (!claims.sub) return provider.interactionFinished(request, response, { error: "access_denied" });
  accounts.set(claims.sub, claims);
  const grant = new provider.Grant({ accountId: claims.sub, clientId: "console" });
  grant.addOIDCScope("openid email");
  const result = { login: { accountId: claims.sub }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}).listen(port, "127.0.0.1", () => console.log("listening"));
