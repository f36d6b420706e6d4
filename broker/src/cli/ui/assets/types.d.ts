// The objects that ../api/ sends. Only the type checker reads this file.

type Child = Node | string | number | false | null | undefined | Child[];
type Query = Record<string, string | number | null | undefined>;

/** What a page is opened with. `signal` is aborted when the operator leaves the page. */
interface Visit {
  path: string;
  query: URLSearchParams;
  signal: AbortSignal;
}

interface View {
  title: string;
  content: Child;
}

interface Paged {
  next: number | null;
  caveats: string[];
}

interface Finding {
  subject: string;
  what: string;
  fix: string;
}

interface HookStatus {
  roles: string[];
  calls: number;
  observed: number;
  failures: number;
  blocks: number;
  shadow: boolean;
  breaker_open: boolean;
  p50_micros: number | null;
  p99_micros: number | null;
}

interface PluginStatus {
  name: string;
  state: string;
  detail: string;
  queued: number;
  dropped: number;
  hooks: HookStatus[];
  bypass: { reason: string } | null;
}

interface ProfileStatus {
  name: string;
  plugins: PluginStatus[];
  last_event_unix_nano: number | null;
}

interface Protection {
  level: "guarded" | "unconfirmed" | "blocking" | "unguarded";
  what: string;
  fix: string;
}

interface Overview {
  status: { version: string; gateways: number; profiles: ProfileStatus[] } | null;
  protections: Protection[];
  problems: Finding[];
  warnings: Finding[];
}

interface DecisionRow {
  position: number;
  time: number;
  profile: string;
  session: string;
  hook: string;
  tool: string;
  subject: string;
  outcome: string;
  plugin: string;
  rule: string;
}

interface DecisionPage extends Paged {
  rows: DecisionRow[];
  arrivals: number;
}

interface DiffLine {
  change: "same" | "removed" | "added" | "skipped";
  pieces: [boolean, string][];
}

interface DecisionDetail extends DecisionRow {
  message: string;
  context: string;
  field: string;
  payload: Record<string, string>;
  omitted: string[];
  parts: { plugin: string; outcome: string; detail: string; micros: number }[];
  diff: DiffLine[] | null;
  is_rewritten: boolean;
  rule_yaml: string | null;
  facts: Record<string, unknown>;
}

interface Totals {
  requests: number;
  input_tokens: number;
  output_tokens: number;
  cache_read_tokens: number;
  cache_write_tokens: number;
  cost: number;
  unpriced_requests: number;
}

interface Session {
  profile: string;
  session_id: string;
  parent_session_id: string;
  title: string;
  platform: string;
  sender: string;
  first_unix_nano: number;
  last_unix_nano: number;
  turns: number;
  tool_calls: number;
  blocks: number;
  usage: Totals;
}

interface SessionPage extends Paged {
  sessions: Session[];
}

interface Moment {
  kind: "message" | "model" | "call" | "result" | "subagent" | "answer" | "failure" | "other";
  label: string;
  text: string;
  micros: number | null;
  position: number;
  time: number;
  session: string;
  call: string;
  child: string;
  outcome: string | null;
  intervention: string | null;
}

interface Timeline extends SessionPage {
  moments: Moment[];
}

interface Usage {
  total: Totals;
  groups: { name: string; profile: string; totals: Totals }[];
  group_count: number;
  bars: { period_seconds: number; series: number; totals: Totals }[];
  caveats: string[];
}

interface Rule {
  plugin: string;
  name: string;
  yaml: string;
}

interface Explained {
  outcome: string;
  plugin: string;
  rule: string;
  message: string;
  diff: DiffLine[] | null;
  explanation: {
    plugin: string;
    outcome: string;
    detail: string;
    duration_micros: number | null;
    facts: Record<string, string>;
  }[];
}

interface Hit extends DecisionRow {
  would: string;
  failure: string;
}

interface Rehearsed extends Paged {
  mistakes: string[];
  warnings: string[];
  tried: number;
  incomplete: number;
  hits: Hit[];
}

/** What the two halves of the page "Try a rule" share. */
interface Trial {
  profile: string;
  query: URLSearchParams;
  signal: AbortSignal;
  remember: (changes: Record<string, string>) => void;
}
