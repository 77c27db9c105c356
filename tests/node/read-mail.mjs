// Reads a mail from stdin with a parser that is not Python's, and prints what it found as JSON.
import { buffer } from "node:stream/consumers";
import PostalMime from "postal-mime";

const mail = await PostalMime.parse(await buffer(process.stdin), { attachmentEncoding: "base64" });
console.log(JSON.stringify(mail));
