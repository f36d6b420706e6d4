# databases: dropping and emptying databases, through their own clients and through frameworks.
#
# The rules read a client's arguments and its standard input. A statement counts only where one may begin, so that the
# same words in a string or a comment do not.

- name: databases-drop
  when: >-
    commands.exists(c, c.program in ["psql", "mysql", "mariadb", "sqlite3", "duckdb", "clickhouse-client", "cqlsh", "sqlcmd"]
      && (c.args + [c.input]).exists(sql, sql.matches(
        r"(?im)(^|;|^-[ce]|^--[a-z]+=)\s*(drop\s+(database|schema|table|keyspace|owned)|truncate|alter\s+table\s[^;]*\sdrop\s+column)\s")))
    || commands.exists(c, c.program in ["dropdb", "mysqladmin"] && !sets.intersects(c.flags, ["--help", "--version"])
      && (c.program == "dropdb" || "drop" in c.args))
    || commands.exists(c, c.program in ["mongo", "mongosh"]
      && (c.args + [c.input]).exists(code, code.matches(r"[.](dropDatabase|drop)\s*[(]")))
  ask: This drops or empties a database or a table. It is safer to make a dump first, or to rename it instead.

- name: databases-change-every-row
  when: >-
    commands.exists(c, c.program in ["psql", "mysql", "mariadb", "sqlite3", "duckdb", "clickhouse-client", "cqlsh", "sqlcmd"]
      && (c.args + [c.input]).exists(sql, sql.split(";").exists(statement,
        statement.matches(r"(?im)^(-[ce]|--[a-z]+=)?\s*(delete\s+from|update\s+\S+\s+set)\s")
        && (!statement.matches(r"(?i)\swhere\s") || statement.matches(r"(?i)\swhere\s+(true|1\s*=\s*1|1)\s*$")))))
    || commands.exists(c, c.program in ["mongo", "mongosh"]
      && (c.args + [c.input]).exists(code, code.matches(r"[.](deleteMany|remove)[(]\s*([{]\s*[}])?\s*[)]")))
  ask: This deletes or changes every row of a table. It is safer to add a WHERE clause, and count its rows first.

- name: databases-flush
  when: >-
    commands.exists(c, c.program in ["redis-cli", "valkey-cli"]
      && [(c.operands + [""])[0], c.input].exists(text, text.matches(r"(?im)^\s*flush(all|db)\b")))
  ask: This deletes every key. It is safer to find your keys with SCAN, and delete only those.

- name: databases-reset
  when: >-
    commands.exists(c, c.program in ["rails", "rake", "prisma", "supabase", "php", "python", "python3", "manage.py", "django-admin", "alembic"]
      && !("--help" in c.flags) && (c.program + " " + c.args.join(" ")).matches(
        r"^(rails|rake) .*db:(drop|reset|purge)|^prisma .*(migrate reset|--force-reset)|^supabase db reset|artisan (migrate:(fresh|reset|refresh)|db:wipe)|(manage[.]py|django-admin) (flush|reset_db)|^alembic downgrade base"))
  ask: This empties the application's database. A new migration would keep the data.
