/* An intrusive, circular, doubly linked list. The head is a td_link too; TD_CONTAINER_OF finds an item from its link.
 */
#pragma once

#include "engine/base/size.h"

typedef struct td_link {
    struct td_link *previous, *next;
} td_link;

static inline void td_list_init(td_link *head) { head->previous = head->next = head; }
static inline bool td_list_empty(const td_link *head) { return head->next == head; }

/* Adds `link` before `head`: at the end, if that is the list's head. */
static inline void td_list_append(td_link *head, td_link *link) {
    *link = (td_link){head->previous, head};
    head->previous->next = link;
    head->previous = link;
}

/* Leaves `link` as an empty list, so removing it again is harmless. */
static inline void td_list_remove(td_link *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
    td_list_init(link);
}

static inline void td_list_move_last(td_link *head, td_link *link) {
    td_list_remove(link);
    td_list_append(head, link);
}

/* The body may remove `link`, and no other. */
#define TD_LIST_EACH(link, head)                                                                                       \
    for (td_link *link = (head)->next, *link##_after = link->next; link != (head);                                     \
         link = link##_after, link##_after = link->next)
