// HAP's own library on {ticket, issuer, args} from stdin. It fails if the signature is wrong.
import { json } from "node:stream/consumers";
import { computeFieldsContentHash, decodeDidKey, verifyReceiptSignature } from "@humanagencyp/hap-core";

const { ticket, issuer, args } = await json(process.stdin);
await verifyReceiptSignature(ticket, Buffer.from(decodeDidKey(issuer)).toString("hex"));
console.log(computeFieldsContentHash(ticket.contentBinding, args));
