package hookwire

import (
	"context"
	"fmt"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/jsontext"
	"hookwire.invalid/hookwire/internal/wire"
)

// provision names a tool, a command or a subcommand.
type provision struct {
	kind pb.InvocationKind
	name string
}

// ToolInvocation is one use of a plugin's tool.
type ToolInvocation struct {
	Event `json:"-"`
	// Args are the arguments that the model wrote.
	Args   Object `json:"args"`
	TaskID string `json:"task_id"`
}

// CommandInvocation is one use of a plugin's slash command.
type CommandInvocation struct {
	Event `json:"-"`
	// Text is what followed the command's name.
	Text string `json:"text"`
}

// SubcommandInvocation is one use of a plugin's subcommand.
type SubcommandInvocation struct {
	Event `json:"-"`
	// Argv are the words that followed the subcommand's name.
	Argv []string `json:"argv"`
}

// Tool offers the model a tool, if the plugin's `provides` grants that. The model reads the
// handler's text, or its error. The parameters are the JSON text of the arguments' JSON Schema, and
// Tool panics if that is not an object.
func (p *Plugin) Tool(
	name, description, parameters string,
	handler func(context.Context, *ToolInvocation) (string, error),
) {
	var object Object
	if err := (Value{[]byte(parameters)}).decode(&object); err != nil {
		panic(fmt.Sprintf("hookwire: the schema of the tool `%s` %v; pass the text of an object", name, err))
	}
	schema, err := jsontext.Encode(map[string]any{"description": description, "parameters": object})
	if err != nil {
		panic(fmt.Sprintf("hookwire: the schema of the tool `%s`: %v", name, err))
	}

	p.addInvoker(provision{pb.InvocationKind_INVOCATION_KIND_TOOL, name}, withTypedEvent(handler))
	tool := &pb.Tool{Name: wire.Text(name), Schema: wire.Text(string(schema))}
	p.provided().Tools = append(p.provided().Tools, tool)
}

// Command offers a human the command /name, if the plugin's `provides` grants that. The human reads
// the handler's text, or its error.
func (p *Plugin) Command(
	name, description string,
	handler func(context.Context, *CommandInvocation) (string, error),
) {
	p.addInvoker(provision{pb.InvocationKind_INVOCATION_KIND_COMMAND, name}, withTypedEvent(handler))
	p.provided().Commands = append(p.provided().Commands, newCommand(name, description))
}

// Subcommand adds a subcommand to the host's command line, if the plugin's `provides` grants
// commands. The host prints the handler's text, or else fails with its error.
func (p *Plugin) Subcommand(
	name, description string,
	handler func(context.Context, *SubcommandInvocation) (string, error),
) {
	p.addInvoker(provision{pb.InvocationKind_INVOCATION_KIND_SUBCOMMAND, name}, withTypedEvent(handler))
	p.provided().Subcommands = append(p.provided().Subcommands, newCommand(name, description))
}

// Skill offers instructions that the model may look up, if the plugin's `provides` grants that. The
// content is the text of a SKILL.md.
func (p *Plugin) Skill(name, description, content string) {
	for _, skill := range p.provisions.GetSkills() {
		refuseSecond(skill.Name == name, "skill `"+name+"`")
	}
	skill := &pb.Skill{Name: wire.Text(name), Description: wire.Text(description), Content: wire.Text(content)}
	p.provided().Skills = append(p.provided().Skills, skill)
}

func (p *Plugin) addInvoker(key provision, handler func(context.Context, *Event) (string, error)) {
	refuseSecond(p.invokers[key] != nil, "handler for `"+key.name+"`")
	p.invokers[key] = func(ctx context.Context, event *Event) (Answer, error) {
		text, err := handler(ctx, event)
		if key.kind == pb.InvocationKind_INVOCATION_KIND_SUBCOMMAND {
			return Replace(map[string]string{"stdout": text}), err
		}
		return Replace(text), err
	}
}

// provided returns the provisions, which stay nil until the plugin has one.
func (p *Plugin) provided() *pb.Provisions {
	if p.provisions == nil {
		p.provisions = &pb.Provisions{}
	}
	return p.provisions
}

func newCommand(name, description string) *pb.Command {
	return &pb.Command{Name: wire.Text(name), Description: wire.Text(description)}
}
