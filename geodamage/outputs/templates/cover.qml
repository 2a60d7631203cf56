<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>
<qgis version="3.22.0" styleCategories="AllStyleCategories">
  <pipe>
    {# Band 2 is rubble. Faint values are clear, so that the image shows through. #}
    <rasterrenderer type="singlebandpseudocolor" band="2" opacity="1" classificationMin="0" classificationMax="1">
      <rastershader>
        <colorrampshader colorRampType="INTERPOLATED" minimumValue="0" maximumValue="1" clip="0">
          <item value="0.1" color="{{ palette.CLASSES.moderate.colour }}" alpha="0" label="10% rubble"/>
          <item value="0.5" color="{{ palette.CLASSES.moderate.colour }}" alpha="150" label="50%"/>
          <item value="1" color="{{ palette.CLASSES.severe.colour }}" alpha="220" label="100%"/>
        </colorrampshader>
      </rastershader>
    </rasterrenderer>
  </pipe>
</qgis>
