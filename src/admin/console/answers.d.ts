// What the console reads of the API's answers, for the type checker. /v1/openapi.json describes them in full.

declare namespace Api {
  type Verified = "token" | "proxy" | null;
  type Status = {
    role: "operator" | "read-only";
    caller: { name: string | null; verified: Verified };
    not_ready: string | null;
    now: string;
  };

  type Rates = { step_seconds: number; delivered: number[]; refused: number[] };
  type Counts = { delivered: number; adapted: number; dead_lettered: number; observed: number; blocked: number };
  type Sidecar = {
    id: string;
    name: string;
    is_self: boolean;
    last_heard: string;
    settings: { version: string; registry: string | null } | null;
    health: "ready" | "not-ready" | "not-answering" | "unknown";
    not_ready: string | null;
    counts: Counts;
    rates: Rates;
    topics_left_out: number;
    policy_mistakes: FileMistake[];
    unknown_destinations: { policy: string; destination: string }[];
  };
  type FileMistake = { file: string | null; line: number | null; line_text: string | null; message: string };
  type SidecarList = {
    sidecars: Sidecar[];
    differences: { subject: string; values: Record<string, string[]> }[];
    counts: Counts;
    rates: Rates;
    waiting_messages: { destination: string; count: number; since: string }[];
  };

  type VerifyResult = {
    outcome: "equal" | "different" | "incomplete";
    is_key_range: boolean;
    finished_at: string;
    tables: string[];
    table_rows: number;
    topic_rows: number;
    missing: number;
    extra: number;
    different: number;
    unsettled: number;
    not_compared: number;
    excluded_columns: number;
    replica_differences: number | null;
  };
  type VerifyStatus = { result: VerifyResult | null; proved_equal_at: string | null; key_range: VerifyResult | null };

  type Flow = "blocked" | "held" | "adapting" | "incomplete" | "flowing" | "idle";
  type Topic = {
    name: string;
    flow: Flow;
    since: string | null;
    policy: string | null;
    waiting_changes: string[];
    adapted_events: number;
    refused_events: number;
    waiting_dead_letters: number;
    rules: string[];
    counts: Counts;
    rates: Rates;
    verification: VerifyStatus;
  };
  type TopicList = { topics: Topic[]; counted_at: string | null; count_failed: string | null };
  type TopicDetail = Topic & { baselines: Baseline[] };
  type Shape = { sql_type: string; nullable: boolean };
  type Baseline = {
    side: string;
    record_type: string | null;
    format: string;
    revision: number;
    columns: (Shape & { name: string })[];
  };
  type Governance = { policy: string | null; source: string | null; why: string };
  type Route = "direct" | "headgate" | "unknown";
  type Consumers = {
    groups: { name: string; state: string; lag: number | null; connector: string | null; route: Route }[];
    groups_unknown: string | null;
    sinks: { name: string; state: string | null; lag: number | null; route: Route }[];
    sinks_unknown: string | null;
  };

  type Change = {
    id: string;
    topic: string;
    status: "waiting" | "rejected" | "approved";
    side: string;
    record_type: string | null;
    source_table: string | null;
    since: string;
    releasing: boolean;
    adapting: boolean;
    allowed: boolean;
    outstanding: boolean;
    after: string[];
    summary: string[];
    not_adapted: string[];
    adapted_events: number;
    waiting_events: number | null;
  };
  type Difference = { description: string; summary: string; rule: string | null };
  type ColumnChange = {
    name: string;
    renamed_to?: string | null;
    before: Shape | null;
    after: Shape | null;
    differences: Difference[];
  };
  type ChangeColumns = { columns: ColumnChange[]; other_differences: Difference[]; registry_refused: string | null };
  type Approval = { etag: string; topic: string; changes: Change[]; lets_through: Change[]; warnings: string[] };

  type Step = string | number;
  type Shown = { json?: unknown; text?: string; hex?: string };
  type Fault = { side: "key" | "value"; path: Step[]; missing: string | null; found: unknown };
  type Event = {
    operation: string | null;
    key: Shown | null;
    value: Shown | null;
    is_whole: boolean;
    row: Step[] | null;
    fault: Fault | null;
  };
  type Editable = { row: string | null; text: string | null; base64: string | null };
  type DeadLetter = {
    id: string;
    topic: string;
    partition: number;
    at: string;
    policy: string;
    rule: string;
    path: string;
    reason: string;
    change: string | null;
    status: string;
    resolved_at: string | null;
    resolved_by: string | null;
    resolved_why: string | null;
    damage: string | null;
    size_bytes: number;
    event: Event | null;
    record: { headers: [string, { json?: unknown; text?: string; base64?: string } | null][] } | null;
  };
  type WholeLetter = DeadLetter & { bound: string; editable: { key: Editable | null; value: Editable | null } | null };
  type Counted = { total: number; queued: number; bound: string };
  type DeadLetterList = Counted & { dead_letters: DeadLetter[]; next: string | null; preceding: number };
  type GroupList = Counted & { groups: { topic: string; rule: string; change: string | null; count: number }[] };
  type Selection = Record<string, string | null | undefined>;

  type Left = {
    topic: string;
    cause: string;
    count: number;
    reason: string;
    way_on: string;
    actions: string[];
    ids: string[];
  };
  type Job = {
    id: string;
    kind: "replay" | "release" | "discard";
    state: "running" | "done" | "cancelled" | "failed" | "interrupted";
    select: Selection;
    has_key: boolean;
    topics: string[];
    dry_run: boolean;
    from_command: boolean;
    forced: boolean;
    corrected: boolean;
    why: string | null;
    by: string;
    started_at: string;
    ended_at: string | null;
    outdated: "later-job" | "new-dead-letters" | null;
    error: string | null;
    warnings: string[];
    progress: {
      total: number;
      done: number;
      replayed: number;
      rewritten: number;
      discarded: number;
      skipped: number;
      outranked: number;
      left_count: number;
      left: Left[];
    };
  };

  type Mistake = { line: number; message: string };
  type Policy = {
    name: string;
    source: "stored" | "file";
    text: string;
    etag: string;
    patterns: string[];
    replaces_file: boolean;
    revision: number | null;
    revision_in_force: number | null;
    mistakes: Mistake[];
    changed_at: string | null;
    changed_by: string | null;
  };
  type Revision = { revision: number; text: string | null; at: string; by: string; restores: number | null };
  type Rollback = {
    etag: string;
    text: string;
    current_text: string | null;
    topics: { topic: string; policy_before: string | null; policy_after: string | null }[];
    lets_through: Change[];
  };
  type Tally = {
    passed: number;
    adapted: number;
    refused: number;
    skipped: number;
    skipped_because: { reason: string; count: number }[];
    findings: { rule: string; reason: string; count: number }[];
  };
  type Report = { governs: boolean; observes: boolean; recent: Tally; dead_letters: Tally };

  type AuditEntry = {
    offset: number;
    at: string;
    action: string;
    by: string;
    verified: Verified;
    topics: string[];
    policy: string | null;
    revision: number | null;
    change: string | null;
    permit: string | null;
    what: string | null;
    why: string | null;
    before: string | null;
    after: string | null;
    events: number | null;
    job: string | null;
    state: string | null;
  };
}
