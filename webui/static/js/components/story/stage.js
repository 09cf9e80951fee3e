// A scene's background and its large portrait: beside the story where there is room, and otherwise above it.

import { html } from "htm/preact";
import { useMemo } from "preact/hooks";
import { chooseExpression } from "../../rendering/expression.js";
import { splitReasoning } from "../../rendering/reasoning.js";
import { largePortrait } from "../../stores/appearance.js";
import { libraryRevision } from "../../stores/library.js";
import { online } from "../../stores/live.js";
import { useFetched } from "../ui/fetched.js";

/** @import { Thread } from "../../stores/thread.js" */

const LAST_WHOLE_SENTENCE = /^[\s\S]*[.!?…。*”"\n]/;

/** @param {{ thread: Thread, children: unknown }} props */
export function Stage({ thread, children }) {
  const { scene, tree } = thread;
  const saved = tree.conversation.value?.scene;
  const what = saved && [saved.background, ...saved.cast.map(({ character }) => character)].join();
  useFetched(async () => saved && scene.loadStage(), [what, libraryRevision.value, online.value]);
  const { background, pictures } = scene.stage.value;
  const hasFigure = largePortrait.value && pictures.some(({ type }) => ["portrait", "emotion"].includes(type));
  return html`<div class="stage-frame">
    <div class="stage ${background ? "set" : ""} ${hasFigure ? "cast" : ""}">
      ${background && html`<img key=${background} class="backdrop" src=${background} alt="" />`}
      ${hasFigure && html`<${Figure} thread=${thread} />`}
      ${children}
    </div>
  </div>`;
}

/**
 * Whoever spoke last and has a picture. While they speak, their face changes with each sentence.
 * @param {{ thread: Thread }} props
 */
function Figure({ thread: { scene, tree } }) {
  const faces = scene.stage.value.pictures.filter(({ type }) => type === "portrait" || type === "emotion");
  const last = tree.path.value.findLast(
    ({ value }) => !value.deleted && faces.some((face) => face.character === value.speaker),
  )?.value;
  const id = last?.speaker ?? faces[0].character;
  const said = splitReasoning(last?.content ?? "").answer;
  const text = last?.status === "writing" ? (LAST_WHOLE_SENTENCE.exec(said)?.[0] ?? "") : said;
  const wanted = useMemo(() => {
    const own = faces.filter(({ character }) => character === id);
    return (
      chooseExpression(
        text,
        own.filter(({ type }) => type === "emotion"),
      ) ?? own[0]
    );
  }, [text, id, scene.stage.value]);
  const { value: shown } = useFetched(() => onceLoaded(wanted), [wanted.url]); // the one before stays meanwhile
  if (!shown) return html`<div class="figure" />`;
  const { name, colour } = scene.cast.value.find((member) => member.id === shown.character) ?? { name: "" };
  return html`<figure class="figure ${shown.type}-picture" style=${{ "--voice": colour }}>
    <img key=${shown.url} src=${shown.url} alt=${[name, shown.name].filter(Boolean).join(", ")} draggable=${false} />
    <figcaption class="clipped" aria-hidden="true"><bdi>${name}</bdi></figcaption>
  </figure>`;
}

/** @type {<Picture extends { url: string }>(picture: Picture) => Promise<Picture>} */
const onceLoaded = (picture) =>
  new Promise((resolve) => Object.assign(new Image(), { onload: () => resolve(picture), src: picture.url }));

/**
 * Those that a message's HTML may show, its speaker's first. With no cast there are none, and HTML stays text.
 * @param {Thread} thread
 * @param {string | null | undefined} speaker
 */
export function usePictures({ scene }, speaker) {
  const { pictures } = scene.stage.value;
  const isStory = scene.current.value.cast.length > 0;
  const isOwn = (/** @type {{ character: string }} */ { character }) => Number(character === speaker);
  return useMemo(
    () => (isStory ? pictures.toSorted((a, b) => isOwn(b) - isOwn(a)) : undefined),
    [isStory, pictures, speaker],
  );
}
