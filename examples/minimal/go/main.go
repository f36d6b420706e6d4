// A guard that blocks forced pushes.
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"os"
	"regexp"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	pb "hookwire/examples/hookwirev1"
)

var forcedPush = regexp.MustCompile(`\bgit\b.*\spush\b.*\s(--force|-f\b|\+\w)`)

func judge(event *pb.Event, call *pb.Call) (pb.Outcome, string) {
	if !call.GetMayBlock() || event.GetTool() != "terminal" {
		return pb.Outcome_OUTCOME_ALLOW, ""
	}
	var args map[string]any // A struct would also take "Command" for "command".
	err := json.Unmarshal(event.Payload["args"], &args)
	if command, isText := args["command"].(string); err != nil || !isText {
		return pb.Outcome_OUTCOME_ERROR, "cannot read the command"
	} else if forcedPush.MatchString(command) {
		return pb.Outcome_OUTCOME_BLOCK, "No forced pushes."
	}
	return pb.Outcome_OUTCOME_ALLOW, ""
}

func main() {
	conn, err := grpc.NewClient(os.Getenv("HOOKWIRE_ADDRESS"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+os.Getenv("HOOKWIRE_TOKEN"))
	stream, err := pb.NewPluginServiceClient(conn).Attach(ctx)
	check(err)
	check(stream.Send(&pb.PluginFrame{Frame: &pb.PluginFrame_Hello{Hello: &pb.Hello{}}}))
	for {
		frame, err := stream.Recv()
		if err == io.EOF {
			return
		}
		check(err)
		if delivery := frame.GetDelivery(); delivery != nil {
			reply := &pb.Reply{DeliveryId: delivery.Id}
			reply.Outcome, reply.Message = judge(delivery.Event, delivery.Call)
			check(stream.Send(&pb.PluginFrame{Frame: &pb.PluginFrame_Reply{Reply: reply}}))
		}
	}
}

func check(err error) {
	if err != nil && err != io.EOF { // When Send gives EOF, the next Recv gives the reason.
		log.Fatal(err)
	}
}
