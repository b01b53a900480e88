import type { ClusterView } from "../cluster/view.ts";
import { findMembers } from "../inspect/examine.ts";
import type { Context } from "./context.ts";

export const LOCAL_VIEW = "the cluster has no quorum, so this is a local view and may be out of date";

/** For commands that print from the member list, which they can do without quorum too. */
export async function listedMembers(context: Context): Promise<ClusterView & { clusterId: string }> {
  const view = await findMembers(await context.cluster(), context.deadline);
  if (!view.quorum) context.log.warn(LOCAL_VIEW);
  return view;
}
