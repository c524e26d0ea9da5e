# Read after MPICH's Makefile. Compiles libmpi's objects against precompiled headers: most of
# MPICH's files are small, and parsing its inline headers is most of what they cost.

wrappers := precompiled/mpiimpl.h precompiled/mpidimpl.h
precompiled := $(wrappers:=.gch)
libmpi_objects := $(lib_lib$(MPILIBNAME)_la_OBJECTS)

.PHONY: libmpi-objects
libmpi-objects: $(libmpi_objects)

$(libmpi_objects): private CFLAGS += -iquote precompiled -fpch-deps
$(libmpi_objects): | $(precompiled)

# Where the compiler cannot use a precompiled header, it reads the wrapper next to it.
$(wrappers):
	@mkdir -p $(@D) && echo '#include <$(@F)>' >$@

# -fPIC -DPIC are what libtool adds.
$(precompiled): %.gch: % | $(BUILT_SOURCES)
	$(AM_V_GEN)$(COMPILE) -fPIC -DPIC -MD -MP -MF $@.d -MT $@ -x c-header -o $@ $<

-include $(precompiled:=.d)
