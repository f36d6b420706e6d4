//! Translates calls to Hermes's terms and back.

use super::*;

fn find(table: &'static [HostTool], name: &str) -> &'static HostTool {
    table.iter().find(|tool| tool.name == name).unwrap()
}

fn object(value: Value) -> Arguments {
    serde_json::from_value(value).unwrap()
}

#[test]
fn an_argument_that_the_host_ignores_cannot_pass_for_one_of_hermess() {
    let input = json!({"command": "rm -r .", "workdir": "/tmp", "description": "tidy"});
    let args = find(CLAUDE_CODE, "Bash").to_hermes(&object(input));
    assert_eq!(
        args,
        object(json!({"command": "rm -r .", "description": "tidy"}))
    );

    let input = json!({"pattern": "KEY", "dir_path": ".env", "path": ".", "target": "files"});
    let args = find(GEMINI, "grep_search").to_hermes(&object(input));
    let wanted = json!({"pattern": "KEY", "path": ".env", "target": "content"});
    assert_eq!(args, object(wanted));
}

#[test]
fn every_argument_of_every_tool_comes_back_from_a_rewrite() {
    for tool in [CLAUDE_CODE, CODEX, GEMINI].into_iter().flatten() {
        let call = |mark: u64| -> Arguments {
            let value = |argument: &Argument| match argument.form {
                Form::Milliseconds => json!(mark * 1000),
                _ => json!(format!("https://{}/{mark}", argument.host)),
            };
            let arguments = tool.arguments.iter();
            arguments
                .map(|it| (it.host.to_owned(), value(it)))
                .collect()
        };
        let rewritten = tool.rewrite(&call(1), &tool.to_hermes(&call(2)));
        assert_eq!(rewritten, Some(call(2)), "{}", tool.name);
    }
}

#[test]
fn a_rewrite_keeps_an_unchanged_time_and_moves_an_address_within_its_text() {
    let input = object(json!({"command": "a", "timeout": 1500}));
    let args = object(json!({"command": "b", "timeout": 2}));
    let wanted = object(json!({"command": "b", "timeout": 1500}));
    assert_eq!(
        find(CLAUDE_CODE, "Bash").rewrite(&input, &args),
        Some(wanted)
    );

    let input = object(json!({"prompt": "Sum up http://a/ briefly"}));
    let args = json!({"prompt": "Sum up http://a/ briefly", "urls": ["https://b/"]});
    let wanted = object(json!({"prompt": "Sum up https://b/ briefly"}));
    let rewritten = find(GEMINI, "web_fetch").rewrite(&input, &object(args));
    assert_eq!(rewritten, Some(wanted));
}

#[test]
fn a_rewrite_that_the_host_cannot_carry_out_is_refused() {
    for (name, input, args) in [
        (
            "Bash",
            json!({"command": "a"}),
            json!({"command": "a", "workdir": "/jail"}),
        ),
        ("Bash", json!({"command": "a"}), json!({})),
        (
            "Read",
            json!({"file_path": "/a"}),
            json!({"file_path": "/unseen"}),
        ),
        (
            "Read",
            json!({"file_path": "/a"}),
            json!({"path": "/a", "file_path": "/b"}),
        ),
        (
            "Edit",
            json!({"file_path": "/a"}),
            json!({"path": "/a", "mode": "patch"}),
        ),
        ("WebFetch", json!({"url": "a"}), json!({"urls": ["a", "b"]})),
    ] {
        let rewritten = find(CLAUDE_CODE, name).rewrite(&object(input), &object(args));
        assert_eq!(rewritten, None, "{name}");
    }
}
