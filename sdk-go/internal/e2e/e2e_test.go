//go:build e2e

// Package e2e uses the SDK as the manual's reader does. Its tests need the whole repository, and the
// hookwire command in $HOOKWIRE, so `scripts/sdk-go test` runs them.
package e2e

import (
	"go/format"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var root = must(filepath.Abs("../../.."))

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// shell runs a script in a folder, and checks that it succeeds and prints each wanted text.
func shell(t *testing.T, folder, script string, wanted ...string) {
	t.Helper()
	bash := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script)
	bash.Dir = folder
	// The modules that are already downloaded are the only source, so nothing reaches a network.
	modules := strings.TrimSpace(string(must(exec.Command("go", "env", "GOMODCACHE").Output())))
	bash.Env = append(bash.Environ(),
		"ROOT="+root, "HOOKWIRE_HOME="+folder, "GOSUMDB=off", "GOPROXY=file://"+modules+"/cache/download",
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_ALLOW_PROTOCOL=file:https")
	printed, err := bash.CombinedOutput()
	if err != nil {
		t.Fatalf("%s\n%v\n%s", script, err, printed)
	}
	for _, text := range wanted {
		if !strings.Contains(string(printed), text) {
			t.Errorf("%s\ndid not print %q, but:\n%s", script, text, printed)
		}
	}
}

func write(t *testing.T, folder, name, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// blocks returns the code blocks of a page by their labels, such as "sh git".
func blocks(page string) map[string]string {
	byLabel := map[string]string{}
	text := string(must(os.ReadFile(filepath.Join(root, page))))
	for _, match := range regexp.MustCompile("(?ms)^```(.+?)\n(.*?)^```").FindAllStringSubmatch(text, -1) {
		byLabel[match[1]] += match[2]
	}
	return byLabel
}

// newModule writes the manual's Go files into a module that does not have the SDK yet.
func newModule(t *testing.T) string {
	folder := t.TempDir()
	for label, code := range blocks("docs/go.md") {
		if name, ok := strings.CutPrefix(label, "go "); ok {
			if string(must(format.Source([]byte(code)))) != code {
				t.Errorf("the manual's %s is not formatted", name)
			}
			write(t, folder, name, code)
		}
	}
	shell(t, folder, "go mod init example.com/guard")
	return folder
}

func install(t *testing.T, module, way, repository string) {
	t.Helper()
	shell(t, module, strings.ReplaceAll(blocks("docs/go.md")["sh "+way], "/path/to/hookwire", repository))
}

func TestTheScriptedPluginPassesTheWholeKit(t *testing.T) {
	t.Parallel()
	script := `go build -C "$ROOT/sdk-go" -o "$PWD/scripted" ./internal/scripted
		"$HOOKWIRE" conformance --suite sdk --start-within 60s --patience 60s -- ./scripted`
	shell(t, t.TempDir(), script, " passed, 0 failed, 0 skipped.")
}

func TestTheManualsExamplesWorkFromACheckout(t *testing.T) {
	t.Parallel()
	module := newModule(t)
	install(t, module, "checkout", root)
	write(t, module, "examples_test.go", string(must(os.ReadFile("testdata/examples_test.go"))))
	shell(t, module, "go test -v .", "PASS: TestAForcedPush", "PASS: TestTheTransform", "PASS: TestTheObserver")

	write(t, module, "hookwire.yaml", "version: 1\nprofiles: {default: {plugins: [guard]}}\n"+blocks("docs/go.md")["yaml"])
	write(t, module, "cases.yaml", "[{command: git push --force, expect: block}, {command: git push, expect: allow}]")
	shell(t, module, `go build -o guard . && "$HOOKWIRE" test cases.yaml`, "2 passed")
}

func TestTheSDKInstallsFromAnArchive(t *testing.T) {
	t.Parallel()
	module := newModule(t)
	install(t, module, "archive", root)
	shell(t, module, "go test -v .", "PASS: TestAForcedPush")
}

func TestTheSDKInstallsFromAGitURL(t *testing.T) {
	t.Parallel()
	// The commit has the working tree's files. With a fixed date, the same files give the same
	// version, and do not fill Go's cache of modules.
	repository := t.TempDir()
	shell(t, repository, `git init --quiet
		git --work-tree="$ROOT" add --all
		export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@example.invalid,DATE=2026-01-01T00:00:00Z}
		git commit --quiet --message "Add the working tree"`)

	module := newModule(t)
	install(t, module, "git", repository)
	shell(t, module, "go test -v . && cat go.mod", "PASS: TestAForcedPush", "repository.git/sdk-go v0.0.0-20260101000000-")
}

// project copies a plugin's project, and gives it the SDK.
func project(t *testing.T, path string) string {
	folder := t.TempDir()
	shell(t, folder, `tar -c -C "$ROOT/`+path+`" --exclude hookwire-sdk . | tar -x
		ln -s "$ROOT/sdk-go" hookwire-sdk
		go mod tidy -diff`)
	return folder
}

func TestTheTemplatePassesItsTests(t *testing.T) {
	t.Parallel()
	shell(t, project(t, "broker/templates/sdk/go"), "go test -v .", "PASS: TestAnUnreadableCommand")
}

func TestTheModelRouterPassesItsTestsAndRoutesAsItsReadmeSays(t *testing.T) {
	t.Parallel()
	const path = "examples/plugins/model-router"
	folder := project(t, path)
	shell(t, folder, "go test -v . && go build -o model-router .", "PASS: TestNothingButTheModelChanges")

	rules := strings.ReplaceAll(blocks(path + "/README.md")["yaml"], "\n", "\n      ")
	write(t, folder, "hookwire.yaml", `version: 1
budgets: {llm_request: 60s}
profiles: {default: {plugins: [router]}}
plugins:
  router:
    command: [./model-router]
    hooks: {llm_request: {role: transform, deadline: 60s, fields: [request, provider, host_event]}}
    config:
      `+rules)
	script := `"$HOOKWIRE" serve 2>log &
		trap 'kill $!; wait' EXIT
		"$HOOKWIRE" status --wait 60s
		"$HOOKWIRE" emit llm_request --profile default --json \
			--payload '{"parent_session_id": "parent", "request": {"model": "vendor/large", "seed": 9007199254740993}}'`
	shell(t, folder, script, `{"model":"vendor/small","seed":9007199254740993}`)
}
