import { html } from "htm/preact";
import { ArrowDown } from "lucide";
import { Fragment } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { isSceneBreak } from "../../stores/memory.js";
import { attempt } from "../../stores/notices.js";
import { SceneBreak, WindowStart } from "../memory/marks.js";
import { IconButton } from "../ui/icon.js";
import { MessageView } from "./message.js";
import { useScroller } from "./scrolling.js";
import { Comings } from "./witnesses.js";

/** @import { Thread } from "../../stores/thread.js" */

// Only a window of the path is drawn. It starts small, and slides a step when the reader nears its edge.
const STEP = 4;
const WINDOW = 72;

/** @param {{ thread: Thread }} props */
export function Transcript({ thread }) {
  const { tree } = thread;
  const path = tree.path.value;
  const target = thread.target.value;
  const [scroller, away] = useScroller();
  const [, redraw] = useState({});
  const view = useRef({ depth: Infinity, target: /** @type {object | null} */ (null), fetching: false }).current;

  const arriving = view.target !== target;
  const targetIndex = arriving ? path.findIndex((message) => message.peek().id === target.message) : -1;
  let first = path.findIndex((message) => message.peek().depth >= view.depth);
  if (targetIndex >= 0) first = targetIndex - STEP;
  else if (first < 0 || (arriving && first + WINDOW < path.length)) first = path.length - STEP;
  else if (scroller.following) first = Math.max(first, path.length - WINDOW);
  first = Math.max(0, first);
  view.depth = path[first].peek().depth;
  view.target = target;
  const drawn = path.slice(first, first + WINDOW);
  scroller.endDrawn = first + WINDOW >= path.length;

  scroller.onNearEdge = async (edge) => {
    if (edge === "top" && first === 0) {
      if (!tree.hasOlder.value || view.fetching) return;
      view.fetching = true;
      await attempt(() => tree.loadOlder());
      view.fetching = false;
      return;
    }
    scroller.markPlace();
    view.depth = path[Math.max(0, first + (edge === "top" ? -STEP : STEP))].peek().depth;
    redraw({});
  };

  useLayoutEffect(() => {
    if (targetIndex >= 0) {
      scroller.release();
      const element = document.getElementById(`message-${target.message}`);
      element?.scrollIntoView({ block: "center" });
      element?.focus({ preventScroll: true });
    } else if (arriving) scroller.follow();
    scroller.settle();
  });

  const memory = tree.conversation.value?.memory;
  const forgets = memory?.start ? (tree.find(memory.start)?.depth ?? -1) : -1;
  const isBreak = (/** @type {number} */ index) => !!path[index] && isSceneBreak(path[index].peek());
  const isCall = (/** @type {number} */ index) => path[index]?.peek().role === "tool";
  // Someone who acts on a message wants to stay with it, wherever the end moves to.
  const onClick = () => thread.replying.value || scroller.release();

  return html`<div class="transcript-frame">
    <section class="transcript" ref=${scroller.ref} aria-label="Messages" tabindex="0" onClickCapture=${onClick}>
      <div class="column">
        ${drawn.map((message, index) => {
          const { id, depth } = message.peek();
          if (isBreak(first + index))
            return html`<${SceneBreak} key=${depth} thread=${thread} message=${message.peek()} />`;
          // Keyed by depth, so that the focus stays on an arrow while it steps between alternatives.
          return html`<${Fragment} key=${depth}>
            ${depth === forgets && !isBreak(first + index - 1) && html`<${WindowStart} thread=${thread} />`}
            <${Comings} thread=${thread} id=${id} />
            <${MessageView} thread=${thread} source=${message} last=${message === path.at(-1)} found=${id === target.message}
              afterCall=${isCall(first + index - 1)} beforeCall=${isCall(first + index + 1)} />
          <//>`;
        })}
      </div>
    </section>
    ${away && html`<${IconButton} icon=${ArrowDown} label="Go to the end" class="to-end" onClick=${() => thread.showEnd()} />`}
  </div>`;
}
