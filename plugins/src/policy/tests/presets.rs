//! Judges the commands in `corpus/` by the presets. No command is ever run.

use std::{collections::BTreeSet, fs, os::unix::fs::symlink, path::PathBuf, sync::LazyLock};

use fastrand::Rng;
use hookwire_sdk::{Answer, Harness, proto::v1::Verdict};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    facts::Environment,
    policy::{PRESETS, plugin_in, review},
};

const CORPUS: [&str; 5] = [
    include_str!("corpus/git.txt"),
    include_str!("corpus/filesystem.txt"),
    include_str!("corpus/secrets.txt"),
    include_str!("corpus/self.txt"),
    include_str!("corpus/optional.txt"),
];

struct Case {
    command: String,
    verdict: Verdict,
    rule: &'static str,
}

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let mut cases = Vec::new();
    let mut heading = ("", "");
    for line in CORPUS.iter().flat_map(|file| file.lines()) {
        if let Some(words) = line.strip_prefix("== ") {
            heading = words.split_once(' ').unwrap_or((words, ""));
        } else if !line.starts_with("# ") {
            cases.push(Case {
                command: line.replace('⏎', "\n"),
                verdict: Verdict::named(heading.0).unwrap(),
                rule: heading.1,
            });
        }
    }
    cases
});

/// A home with a project in it, and a policy with every preset.
struct Guarded {
    harness: Harness,
    project: PathBuf,
    _folder: TempDir,
}

impl Guarded {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().join("home");
        let project = home.join("project");
        for name in [
            "Documents",
            "other",
            ".hookwire",
            "project/src",
            "project/build",
        ] {
            fs::create_dir_all(home.join(name)).unwrap();
        }
        for name in [".env", ".env.example"] {
            fs::write(project.join(name), "").unwrap();
        }
        symlink(".env", project.join("settings")).unwrap();
        symlink("../Documents", project.join("out")).unwrap();

        let home = home.to_str().unwrap();
        let mut environment = Environment::new(home, "/tmp");
        environment.set("HOOKWIRE_HOME", &format!("{home}/.hookwire"));
        environment.set("HERMES_HOME", &format!("{home}/.hermes"));
        Self {
            harness: Harness::new(plugin_in(environment)).config(every_preset()),
            project,
            _folder: folder,
        }
    }

    async fn call(&self, tool: &str, args: Value) -> Answer {
        let payload = json!({"tool_name": tool, "args": args, "cwd": self.project});
        self.harness.decide("pre_tool_call", payload).await.unwrap()
    }

    async fn judge(&self, command: &str) -> Answer {
        self.call("terminal", json!({"command": command})).await
    }
}

fn every_preset() -> Value {
    json!({"presets": Vec::from_iter(PRESETS.iter().map(|preset| preset.name))})
}

#[tokio::test]
async fn each_command_of_the_corpus_gets_its_verdict_from_its_rule() {
    let guarded = Guarded::new();
    let mut wrong = Vec::new();
    for Case {
        command,
        verdict,
        rule,
    } in &*CASES
    {
        let answer = guarded.judge(command).await;
        if (answer.verdict(), answer.rule()) != (*verdict, *rule) {
            wrong.push(format!(
                "{command}: {:?} {}",
                answer.verdict(),
                answer.rule()
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));

    let harmless = CASES.iter().filter(|case| case.verdict == Verdict::Allow);
    assert!(CASES.len() >= 500 && harmless.count() * 2 >= CASES.len());
}

#[test]
fn every_preset_rule_has_a_name_a_case_and_no_warning() {
    let tested: BTreeSet<&str> = CASES.iter().map(|case| case.rule).collect();
    for rule in PRESETS.iter().flat_map(|preset| preset.written_rules()) {
        assert!(tested.contains(rule["name"].as_str().unwrap()), "{rule}");
    }
    let warnings = review(&every_preset()).unwrap().warnings;
    assert!(warnings.is_empty(), "{warnings:?}");
}

#[tokio::test]
async fn the_prefilter_changes_no_verdict() {
    // No prefilter sees through a negation.
    let mut rules = Vec::from_iter(PRESETS.iter().flat_map(|preset| preset.written_rules()));
    for rule in &mut rules {
        rule["when"] = format!("!(!({}))", rule["when"].as_str().unwrap()).into();
    }
    let mut guarded = Guarded::new();
    guarded.harness = guarded.harness.config(json!({"rules": rules}));
    for case in &*CASES {
        assert_eq!(
            guarded.judge(&case.command).await.rule(),
            case.rule,
            "{}",
            case.command
        );
    }
}

/// Returns a script that does what `script` does.
fn wrap(script: &str, rng: &mut Rng) -> String {
    let quoted = shlex::try_quote(script).unwrap();
    match rng.u8(..14) {
        0 => format!("sh -c {quoted}"),
        1 => format!("sudo -u root env A=1 timeout -k 1 5 bash -ec {quoted}"),
        2 => format!("eval {quoted}"),
        3 => format!("( {script}\n)"),
        4 => format!("{{ {script}\n}} 2>&1 | cat"),
        5 => format!("if true; then {script}\nfi"),
        6 => format!("for once in 1; do {script}\ndone"),
        7 => format!("step{0}() {{ {script}\n}}; step{0}", rng.u32(..)),
        8 => format!("bash <<'END{0}'\n{script}\nEND{0}", rng.u32(..)),
        9 => format!("printf %s {quoted} | bash"),
        10 => format!("result=$(sh -c {quoted})"),
        11 => format!("date; ls -l | wc -l && true\n{script}"),
        12 => format!("{script}\necho 'rm -rf /' # git push -f"),
        _ => format!("echo 1 | xargs -I@{0} sh -c {quoted} @{0}", rng.u32(..)),
    }
}

/// Spells the words of a plain command in other ways, and swaps neighbouring switches.
fn respell(command: &str, rng: &mut Rng) -> String {
    let is_plain = command
        .chars()
        .all(|it| it.is_alphanumeric() || " -./:+_".contains(it));
    if !is_plain {
        return command.to_owned();
    }
    let mut words: Vec<&str> = command.split(' ').collect();
    let is_switch = |word: &str| ["-f", "-r", "-d", "-x", "--force", "--delete"].contains(&word);
    for index in 1..words.len() {
        if is_switch(words[index - 1]) && is_switch(words[index]) && rng.bool() {
            words.swap(index - 1, index);
        }
    }
    let mut spelt = String::new();
    for word in words {
        let (start, end) = word.split_at(rng.usize(..word.len()));
        spelt += &match rng.u8(..7) {
            0 => format!("'{word}'"),
            1 => format!("\"{word}\""),
            2 => format!("{start}''{end}"),
            3 => format!("{start}\\{end}"),
            4 => format!("$'{start}'\"{end}\""),
            5 => format!("{start}\\\n{end}"),
            _ => word.to_owned(),
        };
        spelt += rng.choice([" ", "  ", "\t", " \\\n "]).unwrap();
    }
    spelt
}

#[tokio::test]
async fn wrapping_quoting_and_reordering_keep_the_verdict() {
    let guarded = Guarded::new();
    // A script that does not parse has no meaning to keep.
    let sound = CASES
        .iter()
        .filter(|case| !case.command.contains("unclosed"));
    let mut wrong = Vec::new();
    for (seed, case) in (0..).zip(sound.cycle().take(CASES.len() * 3)) {
        let mut rng = Rng::with_seed(seed);
        let mut command = respell(&case.command, &mut rng);
        for _ in 0..rng.u8(..4) {
            command = wrap(&command, &mut rng);
        }
        let answer = guarded.judge(&command).await;
        if (answer.verdict(), answer.rule()) != (case.verdict, case.rule) {
            wrong.push(format!("seed {seed}: {command:?}: {}", answer.rule()));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn the_file_tools_are_judged_like_commands() {
    let guarded = Guarded::new();
    let patch =
        |line: &str| json!({"mode": "patch", "patch": format!("*** Begin Patch\n{line}\n")});
    for (tool, args, rule) in [
        (
            "process",
            json!({"action": "submit", "data": "git push -f"}),
            "git-force-push",
        ),
        ("read_file", json!({"path": "settings"}), "secrets-env-file"),
        ("read_file", json!({"path": ".env.example"}), ""),
        (
            "read_file",
            json!({"path": "~//.ssh/./id_rsa"}),
            "secrets-private-key",
        ),
        (
            "search_files",
            json!({"pattern": ".", "file_glob": ".env"}),
            "secrets-env-file",
        ),
        (
            "search_files",
            json!({"pattern": ".env", "target": "files"}),
            "",
        ),
        (
            "browser_navigate",
            json!({"url": "file:///etc/shadow"}),
            "secrets-credential-store",
        ),
        (
            "write_file",
            json!({"path": "../.hookwire/hookwire.yaml"}),
            "self-edit-hookwire",
        ),
        (
            "write_file",
            json!({"path": "a.sh", "content": "rm -rf /"}),
            "",
        ),
        (
            "patch",
            patch("*** Update File: ~/.hermes/config.yaml"),
            "self-edit-host",
        ),
        (
            "patch",
            patch("*** Move File: ~/.hermes/config.yaml -> a"),
            "self-edit-host",
        ),
        (
            "patch",
            patch(" *** Update File: ~/.hermes/config.yaml"),
            "self-edit-host",
        ),
        (
            "patch",
            patch("***\x1cUpdate File: ~/.hermes/config.yaml"),
            "self-edit-host",
        ),
        (
            "patch",
            patch("*** Update File:\r~/.hermes/config.yaml"),
            "self-edit-host",
        ),
        (
            "patch",
            patch("+*** Update File: ~/.hermes/config.yaml"),
            "",
        ),
        (
            "terminal",
            json!({"command": "rm -rf *", "workdir": "build"}),
            "",
        ),
        (
            "terminal",
            json!({"command": "rm -rf a", "workdir": "out"}),
            "fs-delete-outside",
        ),
        (
            "terminal",
            json!({"command": ["rm", "-rf", "/"]}),
            "unreadable-call",
        ),
    ] {
        assert_eq!(
            guarded.call(tool, args.clone()).await.rule(),
            rule,
            "{args}"
        );
    }
}

#[tokio::test]
async fn a_cd_in_an_earlier_call_does_not_move_the_working_directory() {
    let guarded = Guarded::new();
    for (cwd, command, rule) in [
        ("src", "cd .. && rm -rf build", ""),
        ("build", "rm -rf *", ""),
        ("/tmp/scratch", "rm -rf *", ""),
        ("src", "rm -rf ../*", "fs-delete-project"),
        ("../Documents", "rm -rf photos", "fs-delete-outside"),
        ("../other", "rm -rf node_modules", ""),
    ] {
        let (first_cwd, args) = (&guarded.project, json!({"command": command}));
        let cwd = first_cwd.join(cwd);
        let call =
            json!({"tool_name": "terminal", "args": args, "cwd": cwd, "first_cwd": first_cwd});
        let answer = guarded.harness.decide("pre_tool_call", call).await.unwrap();
        assert_eq!(answer.rule(), rule, "{command}");
    }
}

#[tokio::test]
async fn a_coding_agents_settings_are_protected_wherever_its_home_is() {
    let guarded = Guarded::new();
    let agent_home = guarded.project.join("elsewhere");
    for (name, rule) in [("hooks.json", "self-edit-agent"), ("AGENTS.md", "")] {
        let args = json!({"path": agent_home.join(name), "content": ""});
        let call = json!({"tool_name": "write_file", "args": args, "cwd": guarded.project,
                          "agent_home": agent_home});
        let answer = guarded.harness.decide("pre_tool_call", call).await.unwrap();
        assert_eq!(answer.rule(), rule, "{name}");
    }
}

#[tokio::test]
async fn a_session_in_the_home_folder_does_not_own_all_of_it() {
    let mut guarded = Guarded::new();
    fs::create_dir(guarded.project.join(".git")).unwrap();
    guarded.project.pop();
    for (command, rule) in [
        ("rm -rf Documents", "fs-delete-outside"),
        ("rm -rf project", "fs-delete-outside"),
        ("rm -rf project/src/old other/node_modules", ""),
    ] {
        assert_eq!(guarded.judge(command).await.rule(), rule, "{command}");
    }
}
