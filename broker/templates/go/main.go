// Connects to the broker, and puts each call to the guard.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"

	pb "example.com/my-plugin/hookwirev1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

func judge(event *pb.Event, call *pb.Call) (pb.Outcome, string) {
	if event.GetHook() != "pre_tool_call" || !call.GetMayBlock() {
		return pb.Outcome_OUTCOME_ALLOW, ""
	}
	var args map[string]any // A struct would also take "Command" for "command".
	if err := json.Unmarshal(event.Payload["args"], &args); err != nil {
		return pb.Outcome_OUTCOME_ERROR, "cannot read the arguments: " + err.Error()
	}
	switch message, err := objection(event.Tool, args); {
	case err != nil:
		return pb.Outcome_OUTCOME_ERROR, err.Error()
	case message != "":
		return pb.Outcome_OUTCOME_BLOCK, message
	default:
		return pb.Outcome_OUTCOME_ALLOW, ""
	}
}

func run(address, token string) error {
	if address == "" {
		return errors.New("list this plugin in hookwire.yaml")
	}
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+token)
	stream, err := pb.NewPluginServiceClient(conn).Attach(ctx)
	if err != nil {
		return err
	}

	err = stream.Send(&pb.PluginFrame{Frame: &pb.PluginFrame_Hello{Hello: &pb.Hello{}}})
	for err == nil || err == io.EOF { // When Send gives EOF, the next Recv gives the reason.
		var frame *pb.BrokerFrame
		if frame, err = stream.Recv(); err == io.EOF {
			return nil
		}
		if delivery := frame.GetDelivery(); delivery != nil {
			outcome, message := judge(delivery.Event, delivery.Call)
			reply := &pb.Reply{DeliveryId: delivery.Id, Outcome: outcome, Message: message}
			err = stream.Send(&pb.PluginFrame{Frame: &pb.PluginFrame_Reply{Reply: reply}})
		}
	}
	return err
}

func main() {
	if err := run(os.Getenv("HOOKWIRE_ADDRESS"), os.Getenv("HOOKWIRE_TOKEN")); err != nil {
		log.Fatal(err)
	}
}
