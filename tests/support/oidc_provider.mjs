// oidc-provider with its own sign-in pages. It prints its URL, and takes the console's from
// a POST to /console, since neither port is known beforehand.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

let handle;
const server = createServer(async (request, response) => {
  if (request.url === "/console") {
    handle = provider(await text(request)).callback();
    response.end();
  } else if (handle) handle(request, response);
  else response.writeHead(503).end();
});
const url = () => `http://127.0.0.1:${server.address().port}`;
server.listen(0, "127.0.0.1", () => console.log(url()));

function provider(mapae) {
  const staff = { roles: ["approver"], tenant: "seoul" };
  const client = {
    client_id: "console",
    client_secret: "hush",
    redirect_uris: [`${mapae}/sign-in/callback`],
    grant_types: ["authorization_code", "client_credentials"],
  };
  const getResourceServerInfo = () => ({ scope: "", audience: "mapae", accessTokenFormat: "jwt" });
  return new Provider(url(), {
    clients: [client],
    claims: { openid: ["sub", "roles", "tenant"], profile: ["name"] },
    conformIdTokenClaims: false,
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...staff }) }),
    pkce: { required: () => true },
    features: { clientCredentials: { enabled: true }, resourceIndicators: { getResourceServerInfo } },
  });
}
