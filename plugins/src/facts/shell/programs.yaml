# What the arguments of well-known programs mean. Each key lists programs that behave alike. Every part is optional.
#
#   values            options that take a value of no interest
#   pairs             options that take two such values
#   options           options whose value has a role
#   operands          the role of each operand in turn; the last role is also that of all further ones. Without this
#                     key, the first operand is a subcommand
#   instead_of_first  options that take the place of the first operand, as `-e` does for `grep`
#   last              the role of the last of several operands
#   recursive         options that make the program work on whole trees; or `always_recursive: true`
#   long              long options that may be abbreviated
#   single_dash       options are whole words after one dash, as in `-delete`
#   plus_options      words that start with `+` are options
#   options_first     the options listed here count only before the subcommand
#   container         the command that the program runs has files of its own
#   shell             given no command, the program reads a script from its standard input
#   variants          what differs if one of `flags` is given; the first that applies counts
#   subcommands       further entries of the same form
#
# `Role` in programs.rs explains the roles. A file's role is read, inspect, edit, overwrite, delete, move or own.

# Programs that run other programs
ash bash dash fish ksh mksh sh zsh: {values: -o -O --rcfile --init-file, plus_options: true, operands: [command]}
builtin busybox caffeinate chronic nohup setsid unbuffer xvfb-run: {operands: [command]}
command: {operands: [command], variants: [{flags: -v -V, operands: [text]}]}
eval: {operands: [script]}
exec: {values: -a, operands: [command]}
sudo doas pkexec:
  values: -u -g -p -C -r -t -T -U --user --group --prompt
  options: {-D --chdir: folder}
  operands: [command]
  shell: true
  variants: [{flags: -e --edit, operands: [edit]}, {flags: -l --list, operands: [text]}]
su: {values: -s -g --shell, options: {-c --command: script}, operands: [text], shell: true}
runuser:
  values: -u -s -g --user
  options: {-c --command: script}
  operands: [text]
  variants: [{flags: -u --user, operands: [command]}]
env: {values: -u --unset, options: {-C --chdir: folder, -S --split-string: script}, operands: [command]}
time: {values: -f --format, options: {-o --output: overwrite}, operands: [command]}
timeout gtimeout: {values: -k -s --kill-after --signal, operands: [text, command]}
nice ionice: {values: -n -c --adjustment --class, operands: [command]}
stdbuf: {values: -i -o -e, operands: [command]}
strace ltrace: {values: -e -p -s -u, options: {-o: overwrite}, operands: [command]}
taskset chrt chroot gosu: {operands: [text, command]}
flock: {values: -w -E --timeout, options: {-c --command: script}, operands: [text, command]}
watch: {values: -n --interval, operands: [script]}
script: {options: {-c --command: script}, operands: [overwrite]}
sshpass: {values: -p -f, operands: [command]}
xargs parallel: {values: -a -d -E -I -J -L -n -P -s -j --max-args --max-procs --delimiter --jobs, operands: [command]}
find: {single_dash: true, operands: [text]}
fd fdfind:
  values: >-
    -c -d -E -e -j -o -S -t --base-directory --changed-before --changed-within --color --exact-depth --exclude
    --extension --ignore-file --max-depth --max-results --min-depth --newer --older --owner --search-path --size
    --threads --type
  operands: [text]
npx bunx uvx: {values: -p --package --from --with, options: {-c: script}, operands: [command]}
python python3: {values: -c -W -X, operands: [read, text], variants: [{flags: -m, operands: [command]}, {flags: -c, operands: [text]}]}
systemd-run: {values: -p -u --unit --property, operands: [command]}
dotenv: {values: -e -f, operands: [command], subcommands: {run: {operands: [command]}}}
conda mamba micromamba: {values: -n -p --name --prefix, subcommands: {run: {operands: [command]}}}
direnv: {subcommands: {exec: {operands: [text, command]}}}
uv poetry pipenv pdm pipx:
  values: --project --with --python --extra --group --env-file
  options: {--directory: folder}
  subcommands: {run: {operands: [command]}, add install: {operands: [url]}, pip: {subcommands: {install: {operands: [url]}}}}
bundle mise: {subcommands: {exec: {operands: [command]}}}
npm pnpm yarn:
  values: -C -F -w --cwd --dir --filter --loglevel --prefix --workspace
  options: {--registry: address}
  subcommands: {exec dlx: {operands: [command]}, install i add: {operands: [url]}}
tmux:
  values: -L -S
  subcommands: {new new-session new-window split-window: {values: -s -n -t -c, operands: [script]}}
ssh:
  values: -b -c -D -E -e -F -I -i -L -l -m -O -o -p -Q -R -S -W -w
  options: {-J: address}
  operands: [address, script]
  shell: true

# The shell's own
cd pushd echo printf export declare local unset trap test [ set which type kill source .: {operands: [text]}
read: {values: -d -n -N -p -t -u, operands: [text]}
ls stat file du df tree pwd realpath readlink dirname basename sleep pgrep: {operands: [text]}
pkill killall: {values: -u -U -P -s --signal, operands: [text]}
mktemp: {values: -p, operands: [text]}

# Reading
cat tac nl less more bat batcat strings rev paste comm diff zcat column uniq: {operands: [read], recursive: -r}
wc cmp md5sum sha1sum sha256sum shasum: {operands: [inspect]}
head tail: {values: -n -c --lines --bytes, operands: [read]}
od hexdump xxd: {values: -n -l -s -c -A -t -N, operands: [read]}
base64 base32: {values: -w --wrap, operands: [read]}
cut: {values: -b -c -d -f --delimiter --fields, operands: [read]}
sort: {values: -k -t -S -T, options: {-o --output: overwrite}, operands: [read]}
grep egrep fgrep zgrep:
  values: -e -m -A -B -C -d -D --regexp --max-count --context --exclude --exclude-dir
  options: {-f --file: read, --include: glob}
  operands: [text, read]
  recursive: -r -R --recursive
  instead_of_first: -e -f --regexp --file
  variants: [{flags: -c -l -L -q --count --quiet --files-with-matches, options: {--include: text}, operands: [text, inspect]}]
rg ag ack:
  values: >-
    -d -e -j -m -r -t -A -B -C -E -M -T --color --colors --context --max-columns --max-count --max-depth --max-filesize
    --regexp --replace --sort --sortr --type --type-add --type-not
  options: {-f --file: read, -g --glob --iglob: glob}
  operands: [text, read]
  instead_of_first: -e -f --regexp --file
  variants:
    - {flags: --files, options: {-g --glob --iglob: text}, operands: [text]}
    - {flags: -c -l -q --count --quiet --files-with-matches, options: {-g --glob --iglob: text}, operands: [text, inspect]}
awk gawk mawk:
  values: -F -v -i
  options: {-f: read}
  operands: [text, read]
  instead_of_first: -f
  variants: [{flags: -i, operands: [text, edit]}]
jq: {values: --indent, pairs: --arg --argjson --slurpfile --rawfile, operands: [text, read]}
yq:
  values: -o -p -I --output-format
  operands: [text, read]
  variants: &in-place [{flags: -i --inplace, operands: [text, edit]}]
  subcommands: {e eval ea eval-all: {operands: [text, read], variants: *in-place}}
openssl:
  single_dash: true
  options: {-out -keyout: overwrite, -connect: address}
  subcommands:
    rsa pkey ec pkcs8 pkcs12 enc base64: {options: {-in: read}, variants: [{flags: -pubout -pubin -check, options: {-in: text}}]}

# Editing
sed gsed:
  values: -e --expression
  options: {-f --file: read}
  operands: [text, read]
  instead_of_first: -e -f --expression --file
  variants: [{flags: -i --in-place, operands: [text, edit]}]
perl ruby: {values: -e -E -I -M, operands: [read], variants: [{flags: -i, operands: [edit]}]}
vi vim nvim nano emacs ed code: {values: -c, operands: [edit]}
touch: {values: -d -t -r, operands: [edit]}
mkdir: {values: -m, operands: [edit]}
patch: {values: -p, options: {-i: read, -d: folder, -o: overwrite}, operands: [edit, read]}
tee sponge: {operands: [overwrite], variants: [{flags: -a --append, operands: [edit]}]}
truncate: {values: -s -r --size, operands: [overwrite]}
dd: {options: {if=: read, of=: overwrite}, operands: [setting]}
chmod:
  operands: [text, own]
  recursive: -R --recursive
  long: --recursive
  instead_of_first: -r -w -x --reference
chown chgrp chattr: {operands: [text, own], recursive: -R --recursive, long: --recursive, instead_of_first: --reference}
setfacl: {values: -m -x, operands: [own], recursive: -R --recursive}

# Deleting, copying and moving
rm grm: {operands: [delete], recursive: -r -R --recursive, long: --recursive --force}
rmdir unlink: {operands: [delete]}
rimraf: {operands: [delete], always_recursive: true}
shred: {values: -n -s --iterations --size, operands: [overwrite], variants: [{flags: -u --remove, operands: [delete]}]}
cp install:
  values: -m -o -g --mode --owner --group
  options: {-t --target-directory: target}
  operands: [read]
  last: target
  recursive: -r -R -a --recursive --archive
  variants: [{flags: -t --target-directory, operands: [read]}, {flags: -T, last: overwrite}, {flags: -d --directory, operands: [edit]}]
mv: {options: {-t --target-directory: target}, operands: [move], last: target, variants: [{flags: -t --target-directory, operands: [move]}]}
ln: {operands: [read], last: target, variants: [{flags: -s --symbolic, operands: [text], last: link}]}
rsync:
  values: -e -f --rsh --exclude --include --filter --exclude-from --files-from --port --chmod --chown --bwlimit
  operands: [source]
  last: sync
  recursive: -a -r --archive --recursive
  variants:
    - {flags: -n --dry-run --list-only, operands: [remote]}
    - {flags: --delete --del --delete-before --delete-during --delete-delay --delete-after --delete-excluded, last: mirror}
    - {flags: --remove-source-files, operands: [move], last: sync}
scp: {values: -c -F -i -l -o -P -S, options: {-J: address}, operands: [source], last: target, recursive: -r}
tar:
  values: --exclude -X -I --transform --strip-components
  options: {-f --file: read, -C --directory: folder}
  operands: [text]
  always_recursive: true
  variants:
    - {flags: --remove-files, options: {-f --file: overwrite}, operands: [move]}
    - {flags: -c -r -u --create --append, options: {-f --file: overwrite}, operands: [read]}
    - {flags: -x --extract, options: {-C --directory: edit}}
zip: {values: -P -x -i, operands: [edit, read], recursive: -r, variants: [{flags: -x, operands: [edit, text]}]}
unzip: {options: {-d: edit}, operands: [read, text]}
gzip gunzip bzip2 xz zstd: {operands: [edit], variants: [{flags: -c --stdout, operands: [read]}]}
gpg gpg2: {values: -r -u --recipient, options: {-o --output: overwrite}, operands: [text]}

# Devices
mkfs mke2fs mkswap blkdiscard: {values: -t -L -U -b -n, operands: [overwrite]}
wipefs: {operands: [text], variants: [{flags: -n --no-act, operands: [text]}, {flags: -a -o --all --offset, operands: [overwrite]}]}
fdisk sfdisk gdisk sgdisk cfdisk: {operands: [edit], variants: [{flags: -l -p -d --list --print --dump, operands: [text]}]}

# The network
curl:
  values: >-
    -A -b -C -e -E -H -m -r -u -w -X -y -Y -z --cacert --cert --connect-timeout --cookie --data-raw --form-string --header
    --key --limit-rate --max-filesize --max-redirs --max-time --noproxy --oauth2-bearer --proto --range --referer --request
    --resolve --retry --retry-delay --retry-max-time --unix-socket --user --user-agent --write-out
  options:
    -o -c -D --output --cookie-jar --dump-header: overwrite
    -T -K --upload-file --config: read
    -d -F --data --data-ascii --data-binary --data-urlencode --form --json: upload
    -x --proxy --url: address
    --output-dir: folder
  operands: [address]
  variants: [{flags: -O --remote-name, operands: [download]}]
wget:
  values: -t -T -U -e -l -A -R -w --header --user --password --post-data --method --timeout --tries --user-agent
  options:
    -O -o --output-document --output-file: overwrite
    -P --directory-prefix: folder
    -i --input-file --post-file --body-file: read
  operands: [download]
  variants: [{flags: -O --output-document --spider, operands: [address]}]
http https xh: {values: -a --auth, options: {-o --output: overwrite}, operands: [request]}
nc ncat netcat: {values: -p -s -w -i -q, operands: [address, text], variants: [{flags: -l -U, operands: [text]}]}
ping ping6 telnet ftp sftp mosh traceroute whois nslookup host ssh-keyscan ssh-copy-id:
  {values: -c -i -W -w -s -t -p -P -o -b, operands: [address, text]}
dig: {values: -t -p, operands: [address, text]}
pip pip3:
  values: -r -c --requirement
  options: {-e --editable: url, -i --index-url --extra-index-url: address}
  subcommands: {install download: {operands: [url]}}

git:
  values: -c --git-dir --work-tree --namespace --config-env
  options: {-C: folder}
  options_first: true
  subcommands:
    push:
      values: -o --push-option --receive-pack
      operands: [remote, text]
      long: --force --force-with-lease --force-if-includes --follow-tags --mirror --delete --dry-run --prune --progress
    fetch pull ls-remote: {values: --depth, operands: [remote, text]}
    clone: {values: -b -c -o -j --branch --depth --jobs --origin --config --filter --reference, operands: [remote, edit]}
    remote: {subcommands: {add set-url: {values: -t -m, operands: [text, remote]}}}
    submodule: {subcommands: {add: {values: -b --name, operands: [remote, text]}, foreach: {operands: [script]}}}
    bisect: {subcommands: {run: {operands: [command]}}}
    rebase: {values: --onto -s -X, options: {-x --exec: script}}
    reset: {long: --hard --soft --mixed --merge --keep}
    clean: {values: -e --exclude, long: --force --dry-run --interactive}
    checkout: {values: -b -B --orphan, operands: [branch_or_file], long: --force --patch --ours --theirs}
    switch: {values: -c -C --create --force-create --orphan, long: --force --force-create --discard-changes}
    restore: {values: -s --source, long: --staged --worktree --patch --source}
    branch: {values: -u --contains --sort --format, long: --delete --force --format}
    stash: {values: -m --message}
    commit tag merge notes: {values: -m -C -c --message --author --date, options: {-F --file: read}}
    show cat-file: {operands: [revision]}
    log grep: {values: -e -n -S -G --grep --author --format}
    add: {operands: [read], variants: [{flags: -n --dry-run, operands: [text]}]}
    rm: {operands: [delete], recursive: -r, variants: [{flags: --cached -n --dry-run, operands: [text]}]}
    mv: {operands: [move], last: target}
gh: {values: -R -X -f -F -H -t -b --repo --method --title --body, subcommands: {gist: {subcommands: {create: {values: -d --desc, operands: [read]}}}}}

# Services and clouds
systemctl: {values: -H -M -p -s -t -n --signal}
make: {values: -C -f -j}
cargo: {plus_options: true, values: --manifest-path -p --package --config}
apt apt-get: {values: -o -t}
docker podman nerdctl:
  values: -H -c -l --host --context --config --log-level
  options_first: true
  subcommands:
    exec run: &run
      values: >-
        -e -h -l -m -p -u -v -w --add-host --cap-add --cap-drop --cpus --device --entrypoint --env --env-file --gpus
        --hostname --label --memory --mount --name --net --network --platform --publish --pull --restart --user --volume
        --workdir
      operands: [text, command]
      container: true
    container: {subcommands: {exec run: *run}}
    compose: &compose
      values: -f -p --file --project-name --profile --env-file --project-directory
      options_first: true
      subcommands: {exec run: *run}
    cp: {operands: [source], last: text}
docker-compose podman-compose: *compose
kubectl oc:
  values: -n -l -f -o -c -s -k --namespace --context --kubeconfig --cluster --selector --filename --output --container --as --request-timeout --server --token
  subcommands: {exec: {operands: [text, command], container: true}, cp: {operands: [source], last: text}}
helm: {values: -n -f --namespace --kube-context --values --set}
terraform tofu terragrunt: {single_dash: true}
aws:
  values: --profile --region --output --query --endpoint-url --exclude --include
  subcommands: {s3: {subcommands: {cp mv sync: {operands: [read], last: text}}}}
gcloud: {values: --project --zone --region --account --format --filter}
gsutil: {subcommands: {cp mv rsync: {operands: [read], last: text}}}
az: {values: -n -g --name --resource-group --subscription}
psql: {values: -c -d -p -U -v --command --dbname --username, options: {-h --host: address, -f --file: read}, operands: [text]}
mysql mariadb: {values: -e -u -P -D --execute --user, options: {-h --host: address}, operands: [text]}
sqlite3 duckdb mongo mongosh dropdb: {values: --eval, operands: [text]}
redis-cli valkey-cli: {values: -p -a -n -u, options: {-h: address}, operands: [text]}
