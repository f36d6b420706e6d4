# cloud: deleting infrastructure and stored objects.

- name: cloud-destroy-infrastructure
  when: >-
    commands.exists(c, c.program in ["terraform", "tofu", "terragrunt", "pulumi", "cdk", "serverless", "sls", "sam"]
      && !sets.intersects(c.flags, ["-help", "--help", "-h", "--preview-only"]) && !sets.intersects(c.args, ["plan", "preview"])
      && (sets.intersects([c.subcommand] + c.operands, ["destroy", "down", "delete", "remove", "rm"]) || "-destroy" in c.flags))
  ask: This destroys infrastructure, or its record. It is safer to show what would go first, as `terraform plan -destroy` does.

- name: cloud-unreviewed-apply
  when: >-
    commands.exists(c, c.program in ["terraform", "tofu", "terragrunt"] && "apply" in c.args
      && sets.intersects(c.flags, ["-auto-approve", "--auto-approve"]))
  ask: This applies changes that nobody has seen. It is safer to save a plan with `-out`, show it, and apply that.

- name: cloud-delete-storage
  when: >-
    commands.exists(c, c.program == "aws" && c.subcommand == "s3" && !("--dryrun" in c.flags) && !("help" in c.operands)
      && ("rb" in c.operands || "rm" in c.operands && "--recursive" in c.flags || "--delete" in c.flags))
    || commands.exists(c, c.program in ["gsutil", "gcloud"] && c.operands.exists(o, o.startsWith("gs://"))
      && !sets.intersects(c.flags, ["-n", "--dry-run"])
      && ("rb" in c.args || "rsync" in c.args && sets.intersects(c.flags, ["-d", "--delete-unmatched-destination-objects"])
        || "rm" in c.args && (sets.intersects(c.flags, ["-r", "-R", "--recursive"]) || c.operands.exists(o, o.contains("*")))))
    || commands.exists(c, c.program == "rclone" && c.subcommand in ["purge", "delete"] && !sets.intersects(c.flags, ["-n", "--dry-run"]))
  ask: This deletes many stored objects. It is safer to list them with a dry run, and delete single objects by name.

- name: cloud-delete-resource
  when: >-
    commands.exists(c, c.program in ["aws", "gcloud", "az", "doctl", "eksctl", "fly", "flyctl", "heroku", "gh"]
      && !sets.intersects(c.flags, ["-h", "--help", "--dry-run"]) && !("help" in c.operands)
      && (c.program != "gh" || c.subcommand in ["repo", "release"]) && c.subcommand != "config"
      && ([c.subcommand] + c.operands).exists(o,
        o.matches(r"^((batch-)?delete|terminate|purge|destroy)(-|$)|:(destroy|reset)$|^schedule-key-deletion$")))
  ask: This deletes a cloud resource. It is safer to describe the resource, and leave deleting it to the user.
