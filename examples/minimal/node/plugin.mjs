// A guard that blocks a download that is piped to a shell.
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const DOWNLOAD = /\b(curl|wget)\b/;
const INTO_SHELL = /(?<!\|)\|\s*(sudo\s+)?(ba|da|z)?sh\b/;

/** @param {{event: {tool: string, payload: Record<string, Buffer>}, call?: {mayBlock: boolean}}} delivery */
function judge({ event, call }) {
  if (!call?.mayBlock || event.tool !== "terminal") return { outcome: "OUTCOME_ALLOW" };
  try {
    const { command } = JSON.parse(event.payload.args.toString());
    if (typeof command !== "string") throw new TypeError("it is not text");
    if (DOWNLOAD.test(command) && INTO_SHELL.test(command)) {
      return { outcome: "OUTCOME_BLOCK", message: "Save the script and read it before you run it." };
    }
    return { outcome: "OUTCOME_ALLOW" };
  } catch (error) {
    return { outcome: "OUTCOME_ERROR", message: `cannot read the command: ${error}` };
  }
}

const contract = loadSync("hookwire/v1/plugin.proto", {
  includeDirs: [fileURLToPath(new URL("../../../proto", import.meta.url))],
});
const service = /** @type {grpc.ServiceDefinition} */ (contract["hookwire.v1.PluginService"]);
const Client = grpc.makeGenericClientConstructor(service, "PluginService");
const client = new Client(process.env.HOOKWIRE_ADDRESS ?? "", grpc.credentials.createInsecure());
const metadata = new grpc.Metadata();
metadata.set("authorization", `Bearer ${process.env.HOOKWIRE_TOKEN}`);

const stream = client.Attach(metadata);
stream.write({ hello: {} });
for await (const { delivery } of stream) {
  if (delivery) stream.write({ reply: { deliveryId: delivery.id, ...judge(delivery) } });
}
client.close();
