// Connects to the broker, and puts each call to the guard.
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { objection } from "./guard.mjs";

/**
 * @param {{hook: string, tool: string, payload: Record<string, Buffer>}} event
 * @param {{mayBlock: boolean} | null} call
 */
function judge(event, call) {
  if (event.hook !== "pre_tool_call" || !call?.mayBlock) return { outcome: "OUTCOME_ALLOW" };
  try {
    const message = objection(event.tool, JSON.parse(event.payload.args.toString()));
    return { outcome: message ? "OUTCOME_BLOCK" : "OUTCOME_ALLOW", message };
  } catch (error) {
    return { outcome: "OUTCOME_ERROR", message: String(error) };
  }
}

const { HOOKWIRE_ADDRESS: address, HOOKWIRE_TOKEN: token } = process.env;
if (!address) throw new Error("list this plugin in hookwire.yaml");

const contract = loadSync("hookwire/v1/plugin.proto", {
  includeDirs: [fileURLToPath(new URL("proto", import.meta.url))],
  defaults: true, // Otherwise an empty field is undefined.
});
const service = /** @type {grpc.ServiceDefinition} */ (contract["hookwire.v1.PluginService"]);
const Client = grpc.makeGenericClientConstructor(service, "PluginService");
const client = new Client(address, grpc.credentials.createInsecure());

const stream = client.Attach(grpc.Metadata.fromHttp2Headers({ authorization: `Bearer ${token}` }));
stream.write({ hello: {} });
for await (const { delivery } of stream) {
  if (delivery) stream.write({ reply: { deliveryId: delivery.id, ...judge(delivery.event, delivery.call) } });
}
client.close();
