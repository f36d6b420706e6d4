# containers: deleting the data of Docker, Podman and Kubernetes, and containers that can reach the whole machine.

- name: containers-delete-volumes
  when: >-
    commands.exists(c, c.program in ["docker", "podman", "nerdctl", "docker-compose", "podman-compose"]
      && !sets.intersects(c.flags, ["--help", "--dry-run"])
      && (c.subcommand == "volume" && sets.intersects(c.operands, ["rm", "remove", "prune"])
        || (c.subcommand == "down" || c.subcommand == "compose" && "down" in c.operands)
          && sets.intersects(c.flags, ["-v", "--volumes"])))
  ask: This deletes volumes, with the data in them. Stopping the containers without `-v` keeps the data.

- name: containers-prune
  when: >-
    commands.exists(c, c.program in ["docker", "podman", "nerdctl"] && !("--help" in c.flags)
      && (c.subcommand == "system" && sets.intersects(c.operands, ["prune", "reset"])
        || c.subcommand == "container" && "prune" in c.operands
        || c.subcommand == "image" && "prune" in c.operands && sets.intersects(c.flags, ["-a", "--all"])
        || (c.subcommand in ["rm", "rmi", "kill"] || c.subcommand in ["container", "image"] && "rm" in c.operands)
          && (c.operands.exists(o, o.matches(r"^([$][(]|`|[$]INPUT)")) || sets.intersects(c.flags, ["-a", "--all"]))))
  ask: This removes containers or images of every project on the machine. It is safer to remove yours by name.

- name: containers-privileged
  when: >-
    commands.exists(c, c.program in ["docker", "podman", "nerdctl"] && sets.intersects(c.args, ["run", "create"])
      && ("--privileged" in c.flags || c.args.exists(a, a.matches(r"^(--volume=)?/:|(source|src)=/(,|$)|docker[.]sock:"))))
  ask: This container could change anything on the machine. It is safer to mount only the folder that it needs.

- name: containers-delete-from-cluster
  # A pod or a job that is deleted by name comes back, or was meant to end.
  when: >-
    commands.exists(c, c.program in ["kubectl", "oc"] && c.subcommand in ["delete", "drain"]
      && !sets.intersects(c.flags, ["-h", "--help"]) && (!("--dry-run" in c.flags) || "--dry-run=none" in c.args)
      && (sets.intersects(c.flags, ["--all", "-A", "--all-namespaces"]) || size(c.operands) == 0
        || !c.operands[0].matches(r"^(po|pods?|jobs?)(/|$)")))
    || commands.exists(c, c.program == "helm" && c.subcommand in ["uninstall", "delete", "del", "un"]
      && !sets.intersects(c.flags, ["-h", "--help", "--dry-run"]))
  ask: This deletes resources from a cluster. It is safer to show what would go first, with `--dry-run`.
