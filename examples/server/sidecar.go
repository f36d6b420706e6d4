package main

import (
	"crypto/subtle"
	"encoding/json"
	"io"
	"regexp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	pb "hookwire/examples/hookwirev1"
)

var asRoot = regexp.MustCompile(`\b(sudo|doas|pkexec)\s`)

type sidecar struct {
	pb.UnimplementedSidecarServiceServer
	bearer []byte
}

// Serve holds one conversation. Each broker opens one for each lane that it needs.
func (s *sidecar) Serve(stream pb.SidecarService_ServeServer) error {
	given := metadata.ValueFromIncomingContext(stream.Context(), "authorization")
	if len(given) != 1 || subtle.ConstantTimeCompare([]byte(given[0]), s.bearer) != 1 {
		return status.Error(codes.Unauthenticated, "the token is missing or wrong")
	}
	// The broker dialled, but the plugin still speaks first. Asking for several calls at once hides the network's delay.
	if err := stream.Send(&pb.PluginFrame{Frame: &pb.PluginFrame_Hello{Hello: &pb.Hello{MaxInFlight: 64}}}); err != nil {
		return err
	}
	for {
		frame, err := stream.Recv()
		if err == io.EOF || frame.GetDrain() != nil {
			return nil // Replies are sent in order, so none is left.
		}
		if delivery := frame.GetDelivery(); delivery != nil {
			err = stream.Send(&pb.PluginFrame{Frame: &pb.PluginFrame_Reply{Reply: answer(delivery)}})
		}
		if err != nil {
			return err
		}
	}
}

func answer(delivery *pb.Delivery) *pb.Reply {
	reply := &pb.Reply{DeliveryId: delivery.Id, Outcome: pb.Outcome_OUTCOME_ALLOW}
	if !delivery.Call.GetMayBlock() || delivery.Event.GetTool() != "terminal" {
		return reply
	}
	var args map[string]any
	err := json.Unmarshal(delivery.Event.Payload["args"], &args)
	switch command, isText := args["command"].(string); {
	case err != nil || !isText:
		reply.Outcome, reply.Message = pb.Outcome_OUTCOME_ERROR, "cannot read the command"
	case asRoot.MatchString(command):
		reply.Outcome, reply.Message = pb.Outcome_OUTCOME_BLOCK, "No commands as root."
	}
	return reply
}
