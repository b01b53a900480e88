import { Operation } from "../../../coordination/operation.ts";
import { type Member, plainMember } from "../../../core/member.ts";
import type { Addition } from "../../../members/add.ts";
import type { JoinRequest } from "../../../members/join.ts";
import { assignmentLines, parseNewcomerUrls } from "../../../members/newcomer.ts";
import type { Context } from "../../context.ts";
import { dryRunFlag, type Flag, text, toggle } from "../../flags.ts";

/** A removal that keeps quorum causes no outage, even from two voters to one. */
export const harmlessOutageFlag = toggle("has no effect: a removal that keeps quorum causes no outage");

const peerUrls: Flag<string[]> = {
  help: "the URLs at which the other members will reach it",
  placeholder: "U,V",
  required: true,
  repeatable: true,
  read: (texts) => parseNewcomerUrls(texts.join(",")),
};

export const newcomerFlags = {
  peerUrls,
  envFile: text("FILE", "set the ETCD_* variables in this file, and keep the rest of it"),
  dryRun: dryRunFlag,
};

/** Without CMD somebody else starts etcd, and needs the assignments while we wait. */
export function startHooks(context: Context, argv: string[]): Pick<JoinRequest, "start" | "announce"> {
  if (argv.length > 0) return { start: (variables) => context.runOperatorCommand(argv, variables), announce: () => {} };
  return { announce: (assignments) => context.out.json || context.out.result({}, assignmentLines(assignments)) };
}

export function memberFields(member: Member | undefined): Member | null {
  return member ? plainMember(member) : null;
}

export function additionFields({ member, assignments }: Addition, name: string): Record<string, unknown> {
  return { member: memberFields(member && { ...member, name }), env: assignments };
}

export function printChange(context: Context, operation: Operation, fields: object, lines: string[] = []): void {
  const { cluster, dryRun } = operation;
  const steps = [...operation.steps];
  const changed = steps.some((step) => step !== "reserve");
  context.out.result({ clusterId: cluster.id, changed, dryRun, steps, ...fields }, lines);
}
