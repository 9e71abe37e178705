// One stream: its settings, its partitions, its records, and what can be done to it.

import { get, partitionPath, statusOf, streamPath } from "../api/client.js";
import { rightsTo } from "../api/rights.js";
import { recordsCard } from "../records/card.js";
import { h, patch } from "../ui/dom.js";
import { clock } from "../ui/format.js";
import { currentLink, link, setParam, wholeNumber } from "../ui/links.js";
import { live } from "../ui/live.js";
import { mayNot, offer } from "../ui/rights.js";
import { card, heading, notice } from "../ui/widgets.js";
import { askToDelete, askToTransfer } from "./stream-actions.js";
import { askToAppend } from "./stream-append.js";
import { partitionCards } from "./stream-partitions.js";
import { settings } from "./stream-settings.js";
import { askToTrim } from "./stream-trim.js";
import { breadcrumbs } from "./streams.js";

/** @import { Rights } from "../api/rights.js" */
/** @import { StreamDetail } from "../api/types.js" */

const shownPartition = () => wholeNumber(currentLink().params.get("partition")) ?? 0;

/**
 * All that belongs to one stream of a name, and must not outlive it: its cards and its dialogs.
 *
 * @param {AbortSignal} viewSignal
 * @param {{stream: string, streamId?: string}} identity
 * @param {Rights} rights
 * @param {() => void} describeAgain
 */
function openStream(viewSignal, { stream, streamId }, rights, describeAgain) {
  const ending = new AbortController();
  const signal = AbortSignal.any([viewSignal, ending.signal]);
  const partition = shownPartition();
  /** @type {import("./stream-actions.js").Target} */
  const target = {
    signal,
    stream,
    streamId,
    partition,
    path: partitionPath(stream, partition),
    onChange,
  };
  const records = rights.may("read") ? recordsCard(signal, target, describeAgain) : undefined;
  const partitions = partitionCards(target);

  function onChange() {
    describeAgain();
    partitions.refresh();
    records?.refresh();
  }

  /** @param {number} index */
  function showAppended(index) {
    if (signal.aborted) return;
    if (index !== partition)
      return location.assign(link("stream", { name: stream, partition: index }));
    partitions.refresh();
    records?.showNewest();
  }

  /** @param {StreamDetail} [detail] */
  function actions(detail) {
    /** @type {import("../ui/rights.js").Action} */
    const append = {
      label: "Append",
      may: rights.may("append"),
      run: () => askToAppend(target, detail, showAppended),
      kind: "primary",
    };
    return offer(
      ...(detail?.closed ? [] : [append]),
      { label: "Trim", may: rights.may("trim"), run: () => askToTrim(target) },
      {
        label: "Transfer",
        may: rights.may("transfer_stream"),
        run: () => askToTransfer(target),
      },
      {
        label: "Delete",
        may: rights.may("delete"),
        run: () => askToDelete(target),
        kind: "danger",
      },
    );
  }

  const unreadable = card("Records", h("div", { class: "padded" }, mayNot("read its records")));
  return {
    streamId,
    elements: [records?.element ?? unreadable, ...partitions.elements],
    actions,
    setPartitionCount: partitions.setCount,
    end: () => ending.abort(),
  };
}

/** Positions in a stream mean nothing in the next of that name. @param {StreamDetail} next */
function forgetPositions(next) {
  for (const param of ["offset", "open", "time", "page"]) setParam(param, "");
  if (shownPartition() >= next.partitions) setParam("partition", "");
}

/** @param {import("../main.js").Context} context */
export function streamView({ params, signal }) {
  const stream = params.get("name") ?? "/";
  const [actions, news, parts] = [1, 2, 3].map(() => h("div", { class: "contents" }));
  /** @type {ReturnType<typeof openStream> | undefined} */
  let opened;
  /** @type {string | undefined} The last one seen, which may be gone. */
  let knownId;

  /**
   * @param {Rights} rights
   * @param {StreamDetail} [detail] Without it, each card still shows what it can.
   */
  function show(rights, detail) {
    const streamId = detail?.streamId;
    if (detail && knownId && knownId !== streamId) {
      forgetPositions(detail);
      const text = `This stream was deleted and made again. Since ${clock(Date.now())} the new one is shown.`;
      patch(news, notice("warn", text));
    }
    if (!opened || opened.streamId !== streamId) {
      opened?.end();
      opened = openStream(signal, { stream, streamId }, rights, about.refresh);
      parts.replaceChildren(...opened.elements);
    }
    knownId = streamId ?? knownId;
    if (detail) opened.setPartitionCount(detail.partitions);
    patch(actions, opened.actions(detail));
  }

  /** A stream that is not there gets one message, and not one in each card. */
  function showNothing() {
    opened?.end();
    opened = undefined;
    for (const element of [actions, news, parts]) element.replaceChildren();
  }

  async function describe() {
    const rights = await rightsTo(stream);
    try {
      /** @type {StreamDetail} */
      const detail = await get(streamPath(stream), signal);
      show(rights, detail);
      return detail;
    } catch (error) {
      if (statusOf(error) === 404 || statusOf(error) === 400) showNothing();
      else if (!opened && !signal.aborted) show(rights);
      throw error;
    }
  }

  const about = live(signal, describe, settings);
  return [
    breadcrumbs(stream),
    heading(h("bdi", {}, stream), actions),
    news,
    card("Settings", about.element),
    parts,
  ];
}
