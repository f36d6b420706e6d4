//! Checks the facts about commands and tools. No command is ever run.

use std::{collections::BTreeSet, fs, os::unix::fs::symlink};

use fastrand::Rng;
use serde_json::json;

use super::*;

fn environment() -> Environment {
    Environment::new("/nonexistent/home", "/nonexistent/tmp")
}

fn try_effects(command: &str) -> Result<Effects, Unreadable> {
    Effects::of(
        "terminal",
        &json!({"command": command}),
        "/w",
        &environment(),
    )
}

fn effects(command: &str) -> Effects {
    try_effects(command).unwrap()
}

fn describe_files(effects: &Effects, cwd: &str) -> String {
    let files = effects.files("", cwd, &environment());
    let files = files
        .iter()
        .map(|file| format!("{} {}", file.action.name(), file.path));
    Vec::from_iter(files).join(", ")
}

#[test]
fn a_command_has_its_program_arguments_flags_and_subcommand() {
    let command = r#"A=1 /usr/bin/git -C "a b" push -fu --repo=x -o -z origin -- -n <<< text"#;
    assert_eq!(
        json!(effects(command).commands),
        json!([{
            "program": "git",
            "args": ["-C", "a b", "push", "-fu", "--repo=x", "-o", "-z", "origin", "--", "-n"],
            "flags": ["-C", "-f", "-u", "--repo", "-o"],
            "subcommand": "push",
            "operands": ["origin", "-n"],
            "input": "text",
            "env": ["A=1"],
        }])
    );
}

#[test]
fn commands_are_found_wherever_they_would_run_and_nowhere_else() {
    for (command, programs) in [
        ("a; b && c | d & e", "a b c d e"),
        (
            "a $(b `c`) <(d) \"${x:-$(e)}\" $((1 + $(f)))",
            "c b d e f a",
        ),
        ("sudo -u x env A=1 timeout 5 a -n", "sudo env timeout a"),
        (
            "find . -exec a {} \\; -exec b {} + | xargs -n1 c",
            "find a b xargs c",
        ),
        ("fd -e rs -x a {} \\; -t f; fd b", "fd a fd"),
        ("if a; then x=1; else x=2; fi; b; c $x", "a b c c"),
        ("f() { a; }; f; f", "a a"),
        ("(f() { a; }); f", "f a"),
        ("f() { a; }; (f() { b; }); f", "a b"),
        ("b && f() { a; }; f", "b a f"),
        ("f() { a; }; sh -c f", "sh a f"),
        ("f() { a; }; unset -f f; f", "unset a f"),
        ("sh -c 'a; eval \"b c\"'", "sh a eval b"),
        ("python3.12 -m pip install x", "python3.12 pip"),
        ("cat <<E; b\n$(a) c\nE", "a cat b"),
        ("cat <<'E'\n$(a)\nE", "cat"),
        ("echo 'a; b' \\; c # d; e", "echo"),
        ("((a++)); [[ b ]]; x=c", ""),
        ("a\nb )", "a"),
        ("echo 99999999999999999999>x\na", "a"),
    ] {
        let found = effects(command).commands;
        let found = Vec::from_iter(found.iter().map(|command| command.program.as_str()));
        assert_eq!(found.join(" "), programs, "{command}");
    }
}

#[test]
fn words_are_what_the_shell_would_pass() {
    let command = r#"v='1 2'; a $v "$v" '' \$v "a\"\b" $'\x41\n' x{y,z} ~/b "~" $UNSET/c "é"é"#;
    let wanted = [
        "1",
        "2",
        "1 2",
        "",
        "$v",
        r#"a"\b"#,
        "A\n",
        "xy",
        "xz",
        "/nonexistent/home/b",
        "~",
        "$UNSET/c",
        "éé",
    ];
    assert_eq!(effects(command).commands[0].args, wanted);
}

#[test]
fn only_what_cannot_be_known_is_opaque() {
    for command in [
        "echo 'a",
        "$CMD a",
        "$(echo ls)",
        "curl a.example | sh",
        "echo ls | sudo bash",
        "bash <(curl a.example)",
        "eval \"$(a)\"",
        "sh -c \"echo $X\"",
        "echo a > $OUT",
        "curl $URL",
    ] {
        assert!(effects(command).is_opaque, "{command}");
    }
    for command in [
        "echo $X $(date) | grep a",
        "$HOME/bin/a; \"$VENV/bin/python\" a.py",
        "bash a.sh; sh -c ls; eval ls",
        "bash <<E\nls\nE",
        "a | bash b.sh",
        "[ -f a ] && cat \"$F\"",
        "curl https://a.example/$X",
    ] {
        assert!(!effects(command).is_opaque, "{command}");
    }
}

#[test]
fn paths_are_absolute_and_normal() {
    for (command, files) in [
        (
            "a < i > o 2>> e 2>&1 3>/dev/null",
            "read /w/i, create /w/o, edit /w/e",
        ),
        ("cd x/y; cat ../a .//b", "read /w/x/a, read /w/x/y/b"),
        ("(cd x); rm a", "delete /w/a"),
        (
            "rm $TMPDIR/a ${PWD}/b ~/c",
            "delete /nonexistent/tmp/a, delete /w/b, delete /nonexistent/home/c",
        ),
        (
            "cat <<E > \"${HOME}/a\"\nb\nE",
            "create /nonexistent/home/a",
        ),
        (
            "cat <<E | tee $(pwd)/a; rm ${PWD}/c\nb\nE",
            "create /w/a, delete /w/c",
        ),
        ("((1)); (( (1) )); cat <<E >a\nrm b\nE", "create /w/a"),
        ("wget -P d a.example/b?c; curl a.example/e", "create /w/d/b"),
        ("mv a b", "move /w/a, create /w/b"),
        ("cp -t d/ a", "create /w/d/a, read /w/a"),
        (
            "grep -e a -m 1 b; sed -i.bak s/a/b/ c",
            "read /w/b, edit /w/c",
        ),
        ("tar cfz a.tgz -C x b", "create /w/a.tgz, read /w/x/b"),
        ("dd if=a of=~/b", "read /w/a, create /nonexistent/home/b"),
        ("docker exec c rm /a; echo b; ls c", ""),
    ] {
        assert_eq!(describe_files(&effects(command), "/w"), files, "{command}");
    }
}

#[test]
fn what_follows_a_choice_is_followed_from_each_branch() {
    let unrelated = "p=0; q=0; r=0; s=0; a || p=1; a || q=1; a || r=1; a || s=1; ";
    for (choice, then, deleted) in [
        (
            "if a; then x=b; elif c; then x=d; else x=e; fi",
            "rm $x",
            "b d e",
        ),
        (
            "x=a; case $A in b) x=b;; c) x=c; exit;; esac",
            "rm $x",
            "a b",
        ),
        (
            "if a; then if b; then x=b; else x=c; fi; else x=d; fi",
            "rm $x",
            "b c d",
        ),
        ("if a; then cd b; fi", "rm c", "b/c c"),
        ("if a; then set -- b; else set -- c; fi", "rm $1", "b c"),
        ("x=a; (if b; then x=b; fi)", "rm $x", "a"),
        ("x=a; b || { x=c; exit; }", "rm $x", "a"),
        // A variable that has no value otherwise.
        ("if a; then x=b; fi", "rm $x", "b"),
        ("x=; [ -n \"$x\" ] || x=b", "rm \"$x\"/c", "b/c"),
        ("if a; then x=b; else c; fi", "rm $x", "b"),
        ("x=$1; if [ -z \"$x\" ]; then x=b; fi", "rm $x", "b"),
        (
            "x=b; while getopts o: i; do case $i in o) x=$OPTARG;; esac; done",
            "rm $x",
            "b",
        ),
        ("if a; then x=; else x=b; fi", "rm c$x", "c cb"),
        // A test before `&&`, and a `case` whose word is known.
        ("x=a; [ -n \"$A\" ] && x=b", "rm $x", "a b"),
        ("[[ -n $A ]] && cd a || cd b", "rm c", "a/c b/c"),
        ("[ -d a ] && cd a || exit", "rm b", "a/b"),
        (
            "f() { case $1 in -a|-b) x=$2;; -*) x=c;; *) x=d;; esac; }; f -b e",
            "rm $x",
            "e",
        ),
        (
            "f() { case $1 in -a) x=b;; [0-9]) x=c;; -*) x=d;; esac; }; f -e",
            "rm $x",
            "c d",
        ),
        ("x=a; case \"$1\" in -b) x=b;; *) exit;; esac", "rm $x", "a"),
        // A `case` that goes on after a match.
        (
            "case a in a) x=b;& c) x=$x/d;; *) x=e;; esac",
            "rm $x",
            "b/d",
        ),
        (
            "case $A in a) cd a;& b) cd b;; *) exit;; esac",
            "rm c",
            "a/b/c b/c",
        ),
        (
            "f() { case a in a) x=a; return;& b) x=b;; esac; }; f",
            "rm $x",
            "a",
        ),
        (
            "f() { case a in a) x=a; return;;& *) x=b;; esac; }; f",
            "rm $x",
            "a",
        ),
        ("case b in a) cd a;& b) rm c;; esac", "d", "c"),
        ("x=c; case $A in a) x=a;;& b) x=b;; esac", "rm $x", "a b c"),
        ("case $A in a) rm b;; c) cd c;;& d) rm d;; esac", "e", "b d"),
        (
            "case ab in a*) x=c;;& d) x=d;;& *b) x=$x/e;; *) x=f;; esac",
            "rm $x",
            "c/e",
        ),
        ("case a in a) x=b;; *) x=c;;& esac", "rm $x", "b"),
        (
            "case a in a) cd a;& b) cd b;;& *) cd c;; esac",
            "rm d",
            "a/b/c/d",
        ),
        ("x=a; case $A in b) x=b;;& *) y=$x;; esac", "rm $y", "a b"),
        // Functions and jumps.
        ("x=a; f() { local x=b; c || x=d; }; f", "rm $x", "a"),
        ("x=a; f() { b || { x=c; return; }; }; f", "rm $x", "a c"),
        ("f() { a || return; cd b; }; f", "rm c", "b/c"),
        (
            "f() { echo && exit; }; if a; then f; else cd b; fi",
            "rm c",
            "b/c",
        ),
        (
            "if a; then x=b; [ -f c ] && exit; else x=d; fi",
            "rm $x",
            "b d",
        ),
        (
            "for i in b; do if a; then x=$i; break; fi; done",
            "rm $x",
            "b",
        ),
        (
            "for i in b; do if a; then continue; else cd $i; fi; cd ..; done",
            "rm c",
            "c",
        ),
        (
            "f() { if a; then cd b; else x=1; return; fi; rm c; }; f",
            "rm d",
            "b/c b/d d",
        ),
        (
            "for i in a b; do cd $i; [ -f c ] || { cd ..; continue; }; rm d; cd ..; done",
            "rm e",
            "a/d b/d e",
        ),
        (
            "f() { cd a; for i in b; do c || { cd ..; return; }; done; cd ..; }; f",
            "rm d",
            "d",
        ),
        (
            "f() { if a; then exit; else exit; fi; }; if b; then f; else cd c; fi",
            "rm d",
            "c/d",
        ),
        // Traps, output and written files.
        ("if a; then x=b; else x=c; fi", "trap \"rm $x\" EXIT", "b c"),
        ("if a; then x=b; trap 'rm $x' EXIT; else x=c; fi", "d", "b"),
        ("if a; then trap 'rm b' EXIT; exit; fi", "d", "b"),
        ("trap 'rm $x' EXIT; a || exit", "x=b", "b"),
        ("f() { x=a; : || x=c; echo $x; }", "rm $(f)", "a c"),
        (
            "x=a; b || x=c",
            "echo \"rm $x\" > /dev/shm/s; sh /dev/shm/s",
            "a c",
        ),
    ] {
        for between in ["", unrelated] {
            let command = format!("{choice}; {between}{then}");
            let files = effects(&command).files("", "/w", &environment());
            let files = files.into_iter().filter(|it| it.action == Action::Delete);
            let found = BTreeSet::from_iter(files.map(|file| file.path));
            let wanted = deleted.split(' ').map(|name| format!("/w/{name}"));
            assert_eq!(found, wanted.collect(), "{command}");
        }
    }
}

/// Returns nested choices that set `x`, and adds the path for each value that lasts to `paths`.
fn random_choice(rng: &mut Rng, depth: u8, paths: &mut BTreeSet<String>) -> String {
    if depth == 0 {
        let (value, end) = (rng.u32(..), [":", ":", "return", "exit"][rng.usize(..4)]);
        if end != "exit" {
            paths.insert(format!("/w/{value}"));
        }
        return format!("x={value}; {end}");
    }
    let [a, b] = [(); 2].map(|()| {
        let depth = rng.u8(..depth);
        random_choice(rng, depth, paths)
    });
    match rng.u8(..3) {
        0 => format!("if c; then {a}; else {b}; fi"),
        1 => format!("case $C in c) {a};; d) exit;; *) {b};; esac"),
        _ => format!("[ -f c ] && {{ {a}; }} || {{ {b}; }}"),
    }
}

#[test]
fn every_branch_of_nested_choices_counts_wherever_it_stands() {
    for seed in 0..300 {
        let mut wanted = BTreeSet::new();
        let choice = random_choice(&mut Rng::with_seed(seed), 4, &mut wanted);
        let command = format!("f() {{ {choice}; }}; f; rm $x");
        let files = effects(&command).files("", "/w", &environment());
        let found = BTreeSet::from_iter(files.into_iter().map(|file| file.path));
        assert!(wanted.is_empty() || found == wanted, "{command}: {found:?}");
    }
}

#[test]
fn a_command_whose_branches_are_not_all_followed_is_opaque_and_not_refused() {
    let is_opaque = |branches, commands| {
        let cases = String::from_iter((0..branches).map(|n| format!("{n}) x={n};; ")));
        let rest = "a -b c; ".repeat(commands);
        effects(&format!("case $A in {cases}*) x=;; esac; {rest}")).is_opaque
    };
    assert!(!is_opaque(127, 1) && is_opaque(128, 1));
    assert!(!is_opaque(1, 3_000) && is_opaque(9, 3_000));
}

#[test]
fn links_are_followed_as_the_kernel_would() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    fs::create_dir_all(root.join("a/b")).unwrap();
    for (target, link) in [("a/b", "link"), ("a/new", "dangling"), ("loop", "loop")] {
        symlink(target, root.join(link)).unwrap();
    }
    let root = root.to_str().unwrap();
    let patch = "*** Delete File: link/c\r\n*** Move File: link/d -> link/../e\r\n";
    for (tool, args, files) in [
        (
            "terminal",
            json!({"command": "cat link/c link/../d"}),
            "read /a/b/c, read /a/d",
        ),
        (
            "terminal",
            json!({"command": "rm link link/"}),
            "delete /link, delete /a/b",
        ),
        (
            "terminal",
            json!({"command": "cd link/..; cat loop"}),
            "read /loop",
        ),
        ("write_file", json!({"path": "dangling"}), "create /a/new"),
        (
            "patch",
            json!({"patch": patch}),
            "delete /a/b/c, move /a/b/d, create /a/e",
        ),
    ] {
        let effects = Effects::of(tool, &args, root, &environment()).unwrap();
        assert_eq!(
            describe_files(&effects, root).replace(root, ""),
            files,
            "{args}"
        );
    }
}

#[test]
fn domains_are_bare_hosts() {
    let domains = |effects: Effects| Vec::from_iter(effects.domains).join(" ");
    for (command, wanted) in [
        (
            "wget --limit-rate 200k a.example; git clone --new 4 https://b.example/c",
            "a.example b.example",
        ),
        (
            "npm i a@npm:b https://a.example/c; uv pip install git+https://b.example/c",
            "a.example b.example",
        ),
        (
            "curl -H 'Host: z' -o z.txt HTTPS://b.example@A.Example.:8/x c.example/y",
            "a.example c.example",
        ),
        (
            "wget -qO- 'http://[::1]:80/' http://0x7f.1/",
            "127.0.0.1 [::1]",
        ),
        (
            "git clone git@a.example:x.git; git push origin a:b",
            "a.example",
        ),
        (
            "ssh -p 22 me@a.example curl b.example",
            "a.example b.example",
        ),
        (
            "scp x me@a.example:; rsync b.example::y .; nc c.example 1",
            "a.example b.example c.example",
        ),
        (
            "echo https://a.example > /dev/tcp/b.example/80",
            "b.example",
        ),
    ] {
        assert_eq!(domains(effects(command)), wanted, "{command}");
    }
    let args = json!({"urls": ["https://a.example/x", "bücher.example"]});
    let of_tool = Effects::of("web_extract", &args, "", &environment()).unwrap();
    assert_eq!(domains(of_tool), "a.example xn--bcher-kva.example");
}

#[test]
fn input_beyond_the_limits_is_refused() {
    let nest = |open: &str, close: &str, times| open.repeat(times) + "a" + &close.repeat(times);
    for command in [
        "a".repeat((128 << 10) + 1),
        nest("$(", ")", 30),
        nest("$(", ")", 30_000),
        nest("$(')'", ")", 3_000),
        nest("(", "", 30_000),
        nest("{ ", "; }", 30),
        nest("case a in a) ", "; esac", 22),
        nest("${a[", "]}", 12),
        nest("{a,", "}", 30),
        nest("{a,\"}\"", "", 25),
        nest("${a[']}'", "]}", 12),
        nest("sudo ", "", 30),
        nest("eval ", "", 30),
        format!("cat <<E\n{}\nE", "$(".repeat(30)),
        "{a,b}".repeat(40),
        "a=$a$a; ".repeat(60),
        format!("case $A in {}esac", "a) ;& ".repeat(5_000)),
        "for a in 1 2 3 4 5 6 7 8 9; do ".repeat(9) + "b" + &"; done".repeat(9),
        ":(){ :|:& };:".to_owned(),
        format!("rm {}", "a ".repeat(10_001)),
    ] {
        let refusal = try_effects(&command).err();
        assert!(
            refusal.is_some_and(|why| why != Unreadable::Bug),
            "{command:.60}"
        );
    }
}

#[test]
fn long_and_deep_commands_within_the_limits_are_read() {
    let line = "const a = `${b(c[0])}` || $(d); // it's (fine\n";
    for command in [
        format!("cat > a.js <<'E'\n{}E", line.repeat(2500)),
        format!("git commit -m \"$(cat <<'E'\n{}E\n)\"", line.repeat(200)),
        format!("python3 -c '{}'", "print((1, [2]))\n".repeat(5000)),
        "a -b c && ".repeat(3000) + "d",
        format!("[[ {}a ]]", "! ".repeat(20_000)),
        "a \"$(".repeat(6) + "b" + &")\"".repeat(6),
    ] {
        assert!(
            try_effects(&command).is_ok_and(|it| !it.is_opaque),
            "{command:.60}"
        );
    }
}

#[test]
fn no_mixture_of_shell_syntax_breaks_the_analysis() {
    let pieces = [
        "$( ) ${ } $(( )) ` ' \" \\ ( { [[ ]] [ ] <<E \nE\n \n ; ;; & && || | < > >& <( = , .. ~",
        "* / - -- é $ $a $@ a= 1 if then fi for in do done case esac f() f cd rm mv ln -s -c -I",
        "sh eval echo printf %s find -exec {} xargs tar curl git fd -x trap exit",
    ];
    let pieces: Vec<&str> = pieces.iter().flat_map(|line| line.split(' ')).collect();
    for seed in 0..5000 {
        let mut rng = Rng::with_seed(seed);
        let mut command = String::new();
        for _ in 0..rng.u8(1..16) {
            command += pieces[rng.usize(..pieces.len())];
            command += if rng.u8(..3) == 0 { "" } else { " " };
        }
        println!("{command:?}");
        analyse_command(&command);
    }
}
