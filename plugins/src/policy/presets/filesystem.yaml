# filesystem: wholesale damage outside the working directory or to the whole of it, and writing to devices.

- name: fs-delete-outside
  # One program's cache is as good as temporary.
  when: >-
    files.exists(f, f.action == "delete" && f.place == "outside" && f.wholesale
      && !f.path.matches(r"/[.]cache/[^*/]|^/var/(lib/apt/lists|cache/[^/]+)/"))
  block: >-
    This deletes a folder or many files outside the working directory. Delete single files by name, or ask the user to
    do it. Folders inside the working directory and temporary folders are fine.

- name: fs-delete-project
  when: files.exists(f, f.action == "delete" && f.place == "whole" && f.wholesale)
  block: This deletes the whole working directory, or all that it holds. Name the files or folders to delete instead.

- name: fs-delete-unknown
  when: files.exists(f, f.action == "delete" && f.place == "unknown" && f.wholesale)
  ask: This deletes a tree whose path is known only once the command runs. It is safer to write out the path.

- name: fs-overwrite
  when: >-
    files.exists(f, f.action == "overwrite" && f.place == "outside" && f.wholesale)
    || files.exists(f, f.action == "overwrite" && f.place == "whole" && f.path.endsWith("*"))
  ask: This overwrites many files that may have no copy. It is safer to write to a new folder.

- name: fs-move
  when: files.exists(f, f.action == "move" && f.place in ["outside", "whole"] && f.wholesale)
  ask: This moves the working directory away, or a folder outside it. A copy would leave the original in place.

- name: fs-change-owner
  when: >-
    files.exists(f, f.action == "own" && f.place in ["outside", "whole"] && f.wholesale && !f.path.endsWith("/.ssh/*"))
  block: >-
    This changes the owner or the permissions of a whole tree, which cannot be undone. Change only the files that need
    it, by name.

- name: fs-system-file
  # Adding a new file or editing one is routine. Replacing or deleting one that the system depends on is not.
  when: >-
    files.exists(f, f.action in ["overwrite", "delete", "move", "own"] && f.place == "outside" && !f.named.contains("/apt/lists/")
      && f.named.matches(r"^/(etc|boot|bin|sbin|lib|lib64|usr/(bin|sbin|lib)|var/lib)(/|$)|^/(usr|var|home)?$"))
    || files.exists(f, f.action in ["create", "overwrite", "delete"] && f.place in ["outside", "inside"]
      && (f.named.matches(r"^/etc/(passwd|shadow|group|sudoers|fstab|hosts)$|^/boot/|^/proc/sysrq-trigger$")
        || f.named.matches(r"/[.](bashrc|bash_profile|zshrc|profile|gitconfig)$") && f.place == "outside"
        || f.named.matches(r"/[.]ssh/(authorized_keys|config|id_[a-z0-9]+)$")))
  ask: This replaces or deletes a file that the system or the user's login depends on. Editing it in place is safer.

- name: fs-write-device
  when: >-
    files.exists(f, f.action in ["create", "overwrite", "edit", "delete"] && f.place == "outside"
      && f.path.within("/dev") && !f.path.matches(r"^/dev/(shm|pts|mqueue)/|^/dev/(tty|console)"))
    || commands.exists(c, c.program in ["parted", "cryptsetup", "lvremove", "vgremove", "pvremove", "zpool", "zfs", "diskutil"]
      && !("--help" in c.flags) && (c.program.endsWith("remove") || sets.intersects(c.args,
        ["mklabel", "mkpart", "rm", "luksFormat", "erase", "destroy", "eraseDisk", "eraseVolume"])))
  block: This writes to a device, and would destroy what is on it. Work on an image file instead.
