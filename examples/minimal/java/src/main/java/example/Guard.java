package example;

import hookwire.v1.Plugin.Delivery;
import hookwire.v1.Plugin.Hello;
import hookwire.v1.Plugin.Outcome;
import hookwire.v1.Plugin.PluginFrame;
import hookwire.v1.Plugin.Reply;
import hookwire.v1.PluginServiceGrpc;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.StatusException;
import io.grpc.stub.MetadataUtils;
import java.util.List;
import java.util.regex.Pattern;
import tools.jackson.core.JacksonException;
import tools.jackson.databind.json.JsonMapper;

/** A guard that blocks {@code rm -rf}. */
public final class Guard {
  private static final JsonMapper JSON = new JsonMapper();
  private static final Pattern RM = Pattern.compile("\\brm(\\s[^;&|\\n]*)");
  private static final List<Pattern> FLAGS =
      List.of(Pattern.compile("\\s(-[a-zA-Z]*[rR]|--recursive)"), Pattern.compile("\\s(-[a-zA-Z]*f|--force)"));

  private Guard() {}

  private static boolean wipes(String command) {
    return RM.matcher(command).results().anyMatch(rm -> FLAGS.stream().allMatch(it -> it.matcher(rm.group(1)).find()));
  }

  private static Reply.Builder judge(Delivery delivery) {
    var reply = Reply.newBuilder().setDeliveryId(delivery.getId()).setOutcome(Outcome.OUTCOME_ALLOW);
    var event = delivery.getEvent();
    if (!delivery.getCall().getMayBlock() || !event.getTool().equals("terminal")) {
      return reply;
    }
    try {
      var command = JSON.readTree(event.getPayloadOrThrow("args").newInput()).required("command");
      if (!command.isString()) {
        throw new IllegalArgumentException();
      }
      return wipes(command.stringValue()) ? reply.setOutcome(Outcome.OUTCOME_BLOCK).setMessage("No rm -rf.") : reply;
    } catch (JacksonException | IllegalArgumentException unreadable) {
      return reply.setOutcome(Outcome.OUTCOME_ERROR).setMessage("cannot read the command");
    }
  }

  public static void main(String[] args) throws InterruptedException, StatusException {
    var headers = new Metadata();
    var authorization = Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);
    headers.put(authorization, "Bearer " + System.getenv("HOOKWIRE_TOKEN"));
    var channel =
        Grpc.newChannelBuilder(System.getenv("HOOKWIRE_ADDRESS"), InsecureChannelCredentials.create())
            .overrideAuthority("localhost") // On a Unix socket the default is its path, which is not a valid one.
            .intercept(MetadataUtils.newAttachHeadersInterceptor(headers))
            .build();

    var stream = PluginServiceGrpc.newBlockingV2Stub(channel).attach();
    stream.write(PluginFrame.newBuilder().setHello(Hello.getDefaultInstance()).build());
    for (var frame = stream.read(); frame != null; frame = stream.read()) {
      if (frame.hasDelivery()) {
        stream.write(PluginFrame.newBuilder().setReply(judge(frame.getDelivery())).build());
      }
    }
    channel.shutdownNow();
  }
}
