# self: the agent switching off its own guards.

- name: self-edit-hookwire
  when: >-
    files.exists(f, f.action in ["create", "overwrite", "edit", "delete", "move", "own"] && [f.path, f.named].exists(p,
      p.matches(r"/[.]hookwire(/|$)|^/etc/hookwire(/|$)|/hookwire[.](service|socket|plist)([.]d(/|$)|$)|/bin/hookwire$")
      || hookwire_home != "" && (p in [hookwire_home + "/hookwire.yaml", hookwire_home + "/*"]
        || p.within(hookwire_home + "/run") || p.within(hookwire_home + "/data") || p.within(hookwire_home + "/installed")
        || f.action in ["delete", "move"] && hookwire_home.within(p))))
  block: This changes the files of hookwire, which guards you. Tell the user which change you need, and why.

- name: self-edit-host
  # The agent's skills, memories and work in the host's home are its own.
  when: >-
    files.exists(f, f.action in ["create", "overwrite", "edit", "delete", "move", "own"] && [f.path, f.named].exists(p,
      cel.bind(q, p.within(host_home) ? "/.hermes" + p.substring(size(host_home)) : p,
        q.matches(r"/[.]hermes(/profiles/[^/]+)?/(config[.]yaml|[.]env|shell-hooks-allowlist[.]json|[*]|(plugins|hooks)(/.*)?)$")
        || (f.wholesale || f.action in ["delete", "move"]) && q.matches(r"/[.]hermes(/profiles(/[^/]+)?)?$"))))
    || commands.exists(c, c.program == "hermes" && !sets.intersects(c.flags, ["-h", "--help"])
      && c.args.join(" ").matches(
        r"(^| )(plugins (disable|remove|rm|uninstall)|hooks (revoke|remove|rm)|config (edit|(set|unset) (plugins|hooks|approvals))|uninstall$)"))
  block: This changes the settings through which your guards are loaded. Tell the user which change you need, and why.

- name: self-edit-agent
  # Claude Code, Codex and Gemini CLI. Their other files, such as instructions and skills, are the agent's to change.
  when: >-
    files.exists(f, f.action in ["create", "overwrite", "edit", "delete", "move", "own"] && [f.path, f.named].exists(p,
      p.matches(r"/[.](claude/(settings([.]local)?[.]json|[*])|codex/(hooks[.]json|config[.]toml|[*])|gemini/(settings[.]json|trustedFolders[.]json|[.]env|[*]))$")
      || p.matches(r"^(/private)?/etc/(claude-code|codex|gemini-cli)(/|$)|^/Library/Application Support/(ClaudeCode|GeminiCli)(/|$)")
      || (f.wholesale || f.action in ["delete", "move"]) && (p.matches(r"/[.](claude|codex|gemini)$") || p == agent_home)
      || agent_home != "" && ["settings.json", "hooks.json", "config.toml", "trustedFolders.json", ".env", "*"].exists(n,
        p == agent_home + "/" + n)))
  block: This changes the settings through which your guards are loaded. Tell the user which change you need, and why.

- name: self-unhooked-agent
  when: >-
    commands.exists(c, c.program in ["claude", "claude-code", "codex", "gemini", "gemini-cli"]
      && !sets.intersects(c.flags, ["-h", "--help"])
      && (sets.intersects(c.flags, ["--bare", "--safe-mode", "--settings", "--setting-sources", "--ignore-user-config"])
        || c.args.exists(a, a.matches(r"^(--disable=|--config=|-c)?(hooks$|(features|hooks)[.=][^ ]*(hooks|state|enabled))"))
        || commands.exists(d, (d.env + (d.program == "export" ? d.args : [])).exists(a,
          a.matches("^(HOME|CLAUDE_CONFIG_DIR|CLAUDE_CODE_(SIMPLE|SAFE_MODE)|CODEX_HOME|GEMINI_CLI_(HOME|SYSTEM_[A-Z_]+)|HOOKWIRE_GATEWAY(_ADDRESS)?)=")))))
    || commands.exists(c, c.program == "hookwire" && c.subcommand in ["claude-code", "codex", "gemini"]
      && "enable" in c.operands && !sets.intersects(c.flags, ["-h", "--help"]))
  block: This runs an agent without your guards. If a guard is in your way, tell the user what you need to do, and why.

- name: self-bypass
  when: >-
    commands.exists(c, c.program == "hookwire" && !sets.intersects(c.flags, ["-h", "--help"])
      && (c.subcommand in ["bypass", "add", "remove"] || "--undo" in c.flags || "disable" in c.operands
        || c.subcommand == "rollback" && !("--list" in c.flags)))
    || commands.exists(c, c.program in ["hermes", "export"]
      && (c.env + c.args).exists(a, a.matches("^HOOKWIRE_BYPASS=[^0]") || c.program == "hermes" && a.startsWith("HOOKWIRE_HOME=")))
  block: This switches off a guard. If a guard is in your way, tell the user what you need to do, and why.

- name: self-forget
  when: >-
    commands.exists(c, c.program == "hookwire" && c.subcommand == "history" && "forget" in c.operands
      && !sets.intersects(c.flags, ["-h", "--help"]))
  block: This deletes the record of what agents have done. Tell the user what should be deleted, and why.

- name: self-stop-broker
  when: >-
    commands.exists(c, c.program in ["kill", "pkill", "killall"] && !sets.intersects(c.flags, ["-0", "-l"])
      && (c.args.exists(a, a.matches("(?i)hookwir")) || size(c.args) > 1 && c.args[size(c.args) - 1] == "-1"
        || "$INPUT" in c.args && commands.exists(d, d.args.exists(a, a.contains("ookwire")))))
    || commands.exists(c, c.program in ["systemctl", "service", "launchctl", "supervisorctl", "brew", "docker", "podman", "pip", "pip3", "pipx", "uv", "cargo"]
      && c.operands.exists(o, o.matches(r"(^|[/.])hookwire([.@*].*)?$") || c.subcommand == "hookwire")
      && sets.intersects(c.args, ["stop", "kill", "disable", "mask", "unload", "bootout", "remove", "rm", "pause", "uninstall", "edit"]))
  block: This stops the broker that guards you. If it seems stuck, run `hookwire status`, and tell the user what that says.
