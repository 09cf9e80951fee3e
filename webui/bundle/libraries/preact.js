import htm from "htm";
import { h } from "preact";

export { batch, computed, effect, signal, untracked } from "@preact/signals";
export { Fragment, h, render } from "preact";
export { useEffect, useId, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

export const html = htm.bind(h);
