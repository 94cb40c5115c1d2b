// Shorter buffers do not go to the card.
enum { CARD_MIN_BYTES = 1024 };

typedef struct {
    long stale;         // buffers whose registered pages held other bytes
    long registrations; // misses of the cache
    long pinned;        // bytes that are registered now
} card_counts;

void card_open(void);
card_counts card_count(void);
