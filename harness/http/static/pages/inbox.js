// All that waits for a person.
import { fill, h } from "../lib/dom.js";
import { pendingCheckpoints } from "../ui/checkpoints.js";
import { empty, heading } from "../ui/widgets.js";

export function inboxPage({ signal }) {
  const remark = h(".slot");
  const onCount = (count, more) =>
    fill(
      remark,
      !count && empty("inbox", "Nothing waits for you", "When a run needs an approval or an answer, it appears here."),
      more && h("p.muted", "More appear as you answer these."),
    );
  return [
    heading("Inbox", "Approvals and questions, the oldest first. They keep waiting across a restart."),
    h(".narrow", pendingCheckpoints(signal, { onCount })),
    remark,
  ];
}
