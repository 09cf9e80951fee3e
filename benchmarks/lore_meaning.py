"""How often lore that has no keys fires for a message about it, and how often for one that is not.

The entries and messages are model-written and model-labelled.
"""

from fireside.chat.roleplay.meanings import Meanings
from fireside.worker.embedder import DEFAULT_EMBEDDING_MODEL, Embedder

# Each entry, with a message that is about it in other words.
PAIRS = (
    (
        "Dragons nest in the northern peaks, hoard silver and breathe fire.",
        "A huge winged reptile circles above us, spitting flame!",
    ),
    (
        "The Lantern Guild controls all trade and sets the tolls at the harbour.",
        "Who do I pay to unload my cargo at the docks?",
    ),
    (
        "Moonwort is a pale herb that cures fever when brewed as tea.",
        "My daughter is burning up. Is there any medicine?",
    ),
    ("Queen Isolde has ruled for thirty years and has no heir.", "Who will inherit the throne when the monarch dies?"),
    (
        "Spellcasting drains the caster's blood, and is forbidden by law.",
        "I whisper an incantation and hope the guards miss my magic.",
    ),
    (
        "The Ashen War ended when the two armies destroyed each other at Kell.",
        "Tell me of the great battle where all the soldiers fell.",
    ),
    (
        "The coins of the realm are the copper bit, the silver mark and the gold crown.",
        "I count the money in my purse. How much is it worth?",
    ),
    ("Priests of the Sun worship at dawn and burn their dead.", "We go to the temple to pray before the funeral."),
    (
        "The Greywood is haunted, and travellers who leave the path vanish.",
        "They say ghosts walk between the trees of that forest.",
    ),
    (
        "Dwarves mine iron under the mountain and forge the best blades.",
        "I need a good sword. Where is the finest smith?",
    ),
    ("Werewolves change at the full moon and fear silver.", "At night he grows fur and fangs and howls."),
    (
        "Pirates of the Red Isles raid merchant ships each summer.",
        "Black sails on the horizon! They mean to board and rob us.",
    ),
    ("The royal library holds every book and map ever made.", "I want to study old manuscripts and scrolls."),
    ("Thieves are branded, and murderers hang at the city gate.", "What is the punishment if I am caught stealing?"),
    (
        "At the harvest festival everyone wears masks and dances until dawn.",
        "Is there a celebration tonight? I hear music and see costumes.",
    ),
    (
        "The desert of Sarn has one oasis, ten days by camel from the coast.",
        "Nothing but sand and heat, and our water is running out.",
    ),
)
UNRELATED = (
    "*I shrug.* I do not really mind either way.",
    "Good to see you again. How have you been?",
    "*She tucks her hair behind her ear and blushes.*",
    "Wait. Did you hear that?",
    "I am sorry about what I said yesterday.",
    "*I pull up a chair and take off my wet boots.*",
    "What is your name?",
    "Pass me the bread, please.",
    "He opens the door and steps into the hall.",
    "I think I love you.",
    "My sister keeps three cats and a goat.",
    "Let us get some sleep and talk tomorrow.",
    "It is raining again, and the roof leaks.",
    "No! I will not do it, and you cannot make me.",
    "*I tie my shoelaces and pick up my bag.*",
    "That is the funniest joke I have heard all week.",
)


def main() -> None:
    meanings = Meanings(Embedder(DEFAULT_EMBEDDING_MODEL))
    about = dict(PAIRS)
    entries = list(about)
    for size in (2, len(entries)):
        books = [entries[start : start + size] for start in range(0, len(entries), size)]
        fired = [(entry, meanings.related([about[entry]], book) or []) for book in books for entry in book]
        idle = [meanings.related([message], book) or [] for book in books for message in UNRELATED]
        print(
            f"Books of {size}: the right entry for {sum(entry in found for entry, found in fired)} of {len(fired)} "
            f"messages, with {sum(len(set(found) - {entry}) for entry, found in fired)} wrong ones; "
            f"some entry for {sum(map(bool, idle))} of {len(idle)} unrelated messages"
        )


if __name__ == "__main__":
    main()
