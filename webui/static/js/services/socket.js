import { io } from "socket.io-client";
import { Refusal } from "./http.js";

/**
 * The server rolls up what happens until an event is acknowledged, which is when its listener has finished.
 * @param {Record<string, (body: any) => unknown>} listeners
 * @param {(online: boolean) => void} onLink
 */
export function connect(listeners, onLink) {
  const socket = io({ transports: ["websocket", "polling"], tryAllTransports: true, reconnectionDelayMax: 3000 });
  for (const [event, listener] of Object.entries(listeners)) {
    socket.on(event, async (body, acknowledge) => {
      try {
        await listener(body);
      } finally {
        acknowledge();
      }
    });
  }
  socket.on("connect", () => onLink(true));
  socket.on("connect_error", () => onLink(false));
  socket.on("disconnect", (reason) => {
    onLink(false);
    if (reason === "io server disconnect") socket.connect();
  });
  addEventListener("online", () => socket.connected || socket.disconnect().connect());

  return {
    /** @type {(conversation: string, seq?: number) => Promise<void>} */
    async watch(conversation, seq) {
      // A link that drops first is no failure: the next one watches again.
      const answer = await socket.emitWithAck("watch", { conversation, seq }).catch(() => ({}));
      if (answer.error) throw new Refusal(answer.error.message, answer.error.code);
    },
    /** @param {string} conversation */
    unwatch(conversation) {
      if (socket.connected) socket.emit("unwatch", { conversation });
    },
    /** @param {{ conversation: string, typing: boolean }} news */
    tellTyping({ conversation, typing }) {
      if (socket.connected) socket.emit("typing", { conversation, typing });
    },
  };
}
