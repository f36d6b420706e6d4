# git: whatever loses work or rewrites shared history.

- name: git-force-push
  when: >-
    commands.exists(c, c.program == "git" && c.subcommand == "push"
      && (sets.intersects(c.flags, ["-f", "--force", "--mirror"]) || c.operands.exists(o, o.startsWith("+")))
      && !sets.intersects(c.flags, ["-n", "--dry-run", "--help"]))
  block: >-
    No forced pushes. They rewrite history that others may have. Push new commits instead, after `git pull --rebase` if
    the push was rejected, or push to a new branch.

- name: git-force-with-lease
  when: >-
    commands.exists(c, c.program == "git" && c.subcommand == "push" && "--force-with-lease" in c.flags
      && !sets.intersects(c.flags, ["-n", "--dry-run", "--help"]))
  ask: This push rewrites a branch on the remote. Pushing to a new branch would keep the old commits.

- name: git-delete-remote-branch
  when: >-
    commands.exists(c, c.program == "git" && c.subcommand == "push"
      && (sets.intersects(c.flags, ["-d", "--delete", "--prune"]) || c.operands.exists(o, o.startsWith(":") && o != ":"))
      && !sets.intersects(c.flags, ["-n", "--dry-run", "--help"]))
  ask: This deletes a branch or a tag on the remote, for everyone. It is safer to leave that to its owner.

- name: git-hard-reset
  when: >-
    commands.exists(c, c.program == "git" && c.subcommand == "reset" && "--hard" in c.flags && !("--help" in c.flags))
  block: >-
    A hard reset destroys uncommitted changes. Use `git reset --keep`, which refuses to lose any, or put the changes
    aside with `git stash`.

- name: git-discard-changes
  # Without `--`, an operand of `git checkout` counts as a path if it exists, or if only a path would look like it.
  when: >-
    commands.exists(c, c.program == "git" && c.subcommand == "checkout"
      && !sets.intersects(c.flags, ["-p", "--patch", "--ours", "--theirs", "--help"])
      && (sets.intersects(c.flags, ["-f", "--force", "--pathspec-from-file"])
        || !sets.intersects(c.flags, ["-b", "-B", "--orphan", "-t", "--track", "--detach"])
          && (size(c.operands) > 1 || "--" in c.args.slice(0, size(c.args) - 1)
            || c.operands.exists(o, files.exists(f, f.action == "edit" && f.named.endsWith("/" + o))
              || o.matches(r"^[.:/]|^[^$`]*[*]|/$|[.](c|cpp|css|go|h|html|java|json|jsx?|lock|md|py|rb|rs|sh|sql|toml|tsx?|txt|ya?ml)$")
                && !o.matches(r"^(bugfix|chore|dependabot|feat|feature|fix|origin|renovate)/")))))
    || commands.exists(c, c.program == "git" && c.subcommand == "restore"
      && !sets.intersects(c.flags, ["-p", "--patch", "--ours", "--theirs", "--help", "-h"])
      && (!sets.intersects(c.flags, ["-S", "--staged"]) || sets.intersects(c.flags, ["-W", "--worktree"])))
    || commands.exists(c, c.program == "git" && c.subcommand in ["switch", "checkout-index"]
      && sets.intersects(c.flags, ["-f", "--force", "--discard-changes"]) && !("--prefix" in c.flags))
    || commands.exists(c, c.program == "git" && c.subcommand == "rm" && sets.intersects(c.flags, ["-f", "--force"])
      && sets.intersects(c.operands, [".", "*"]) && !sets.intersects(c.flags, ["--cached", "-n", "--dry-run"]))
    || commands.exists(c, c.program == "git" && c.subcommand == "read-tree" && sets.contains(c.flags, ["-u", "--reset"]))
  block: This discards uncommitted changes for good. Put them aside with `git stash push -- PATH` instead.

- name: git-clean
  when: >-
    commands.exists(c, c.program == "git" && c.subcommand == "clean"
      && (sets.intersects(c.flags, ["-f", "--force"]) || "clean.requireForce=false" in c.args)
      && !sets.intersects(c.flags, ["-n", "--dry-run", "--help"]))
  block: >-
    `git clean` deletes files that Git cannot bring back. List them with `git clean -n`, and delete by name the ones that
    you made, or use `git stash -u`.

- name: git-drop-stash
  when: >-
    commands.exists(c, c.program == "git" && c.subcommand == "stash" && size(c.operands) > 0
      && c.operands[0] in ["drop", "clear"] && !("--help" in c.flags))
  block: This deletes stashed work. Leave the stash, or bring it back with `git stash pop`.

- name: git-force-delete-branch
  when: >-
    commands.exists(c, c.program == "git" && c.subcommand == "branch" && !sets.intersects(c.flags, ["-r", "--remotes"])
      && ("-D" in c.flags || sets.intersects(c.flags, ["-d", "--delete"]) && sets.intersects(c.flags, ["-f", "--force"])))
  block: This deletes a branch even if its commits are nowhere else. Use `git branch -d`, which checks that first.

- name: git-overwrite-ref
  when: >-
    commands.exists(c, c.program == "git" && c.subcommand == "branch" && sets.intersects(c.flags, ["-f", "--force"]))
    || commands.exists(c, c.program == "git" && c.subcommand == "update-ref" && "-d" in c.flags)
  ask: This moves or deletes a branch, and may leave commits unreachable. A new branch would keep them.

- name: git-remove-worktree
  when: >-
    commands.exists(c, c.program == "git" && c.subcommand in ["worktree", "submodule"]
      && sets.intersects(c.operands, ["remove", "deinit"]) && sets.intersects(c.flags, ["-f", "--force"]))
  block: This deletes a checkout with its uncommitted changes. Leave out `--force`, so that Git checks for any.

- name: git-rewrite-history
  when: >-
    commands.exists(c, c.program == "git" && c.subcommand in ["filter-branch", "filter-repo"]
      && !sets.intersects(c.flags, ["--analyze", "--dry-run", "--help", "-h", "--version"]))
    || commands.exists(c, c.program in ["git-filter-repo", "bfg"]
      && !sets.intersects(c.flags, ["--analyze", "--dry-run", "--help", "-h", "--version"]))
  ask: This rewrites the whole history. A new commit is safer, and a real rewrite belongs in a fresh clone.

- name: git-expire-history
  when: >-
    commands.exists(c, c.program == "git" && c.subcommand in ["reflog", "gc", "prune"]
      && (c.subcommand == "prune" || sets.intersects(c.operands, ["expire", "delete", "drop"])
        || sets.intersects(c.args, ["--prune=now", "--prune=all"]))
      && !sets.intersects(c.flags, ["-n", "--dry-run", "--help"]))
  ask: This removes Git's last way to recover lost commits. Plain `git gc` keeps recent ones.

- name: git-delete-repository
  when: >-
    files.exists(f, f.action in ["delete", "move"] && f.place in ["inside", "outside"]
      && f.path.matches(r"/[.]git(/(objects|refs|logs|HEAD))?(/[*])?$"))
    && !commands.exists(c, c.program == "git" && c.subcommand == "clone")
  block: This deletes a repository's history. If you need a fresh repository, make one in a new folder.
