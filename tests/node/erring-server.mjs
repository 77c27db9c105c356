// An ordinary server of the TypeScript SDK, on stdio: `erring-server.mjs FILE`.
// Its tool writes its text as a line of the file, and then gives an output that fails validation.
import { appendFileSync } from "node:fs";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

const server = new McpServer({ name: "erring", version: "1" });
const schemas = { inputSchema: { text: z.string() }, outputSchema: { id: z.number() } };
server.registerTool("act", schemas, async ({ text }) => {
  appendFileSync(process.argv[2], `${text}\n`);
  return { content: [], structuredContent: { id: "not a number" } };
});
await server.connect(new StdioServerTransport());
